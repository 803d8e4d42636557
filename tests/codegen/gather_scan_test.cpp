// Gathers, scans and pooling windows.
#include "clients/runtime/tensor_run.h"
#include "compiler/ops/selection.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

// table[ids], for a matrix and a vector.
// The second input holds indices below `bound`.
std::vector<Tensor> inputs_with_indices(const Graph& graph, int64_t bound) {
  std::vector<Tensor> inputs = random_inputs(graph);
  for (int64_t k = 0; k < inputs[1].element_count(); ++k) {
    inputs[1].set(k, Scalar::from_integer(kI64, k * 7 % bound));
  }
  return inputs;
}

absl::Status status_of_run(const CompiledGraph& compiled, std::span<const Tensor> inputs) {
  return runtime::run_on_tensors(*runtime::open_sim_device(), compiled.plan, inputs, {}).status();
}

TEST_CASE("gathered rows move once, in vectors, into the norm that reads them") {
  Builder b;
  const Value table = b.input({kF16, {50, 768}});
  const Value x = widen(take(table, 0, b.input({kI64, {9}})));
  const CompiledGraph compiled =
      compile_for_sim(finish(x * pointwise(kRsqrt, sum(x * x, {1}))), GENERATE(75, 90));
  const SimulatedRun run = check_against_host(compiled, inputs_with_indices(compiled.graph, 50));
  CHECK(compiled.launches == 1);
  CHECK(run.input_traffic[0].read.bytes == 9 * 768 * 2);
  CHECK(run.input_traffic[0].read.accesses[4] == 9 * 768 / 8);
}

TEST_CASE("a gather's source is computed only where it is gathered") {
  Builder b;
  const Value logits = b.input({kF32, {6, 1000}});
  const Value targets = b.input({kI64, {6}});
  const Value picked = gather(log_softmax(logits, Ints{1}), {6}, {Expr::variable(0, 6), 0},
                              std::array{Subscript{1, targets}});
  const CompiledGraph compiled = compile_for_sim(finish(-picked));
  const SimulatedRun run = check_against_host(compiled, inputs_with_indices(compiled.graph, 1000));
  CHECK(compiled.launches == 1);
  CHECK(run.output_traffic[0].written.bytes == 6 * 4);
  CHECK(compiled.source.find("out1") == std::string::npos);
}

TEST_CASE("an index outside its axis fails the run, and no other") {
  const int64_t rows = GENERATE(0, 1, 5);
  const int64_t index = GENERATE(int64_t{-1}, 0, 4, 5, int64_t{1} << 32);
  Builder b;
  const Value table = b.input({kF32, {rows, 8}});
  const CompiledGraph compiled = compile_for_sim(finish(take(table, 0, b.input({kI64, {3}}))));
  std::vector<Tensor> inputs = inputs_with_indices(compiled.graph, 1);
  inputs[1].set(2, Scalar::from_integer(kI64, index));
  if (index >= 0 && index < rows) {
    check_against_host(compiled, inputs);
  } else {
    check_error(status_of_run(compiled, inputs), absl::StatusCode::kOutOfRange, "index");
  }
}

TEST_CASE("the padding around a gather checks no index") {
  Builder b;
  const Value table = b.input({kF32, {5, 8}});
  const Value ids = b.input({kI64, {3}});
  const Value padded = pad(take(table, 0, ids - like(ids, 10)), 0, 2, 2, like(table, 1));
  const CompiledGraph compiled = compile_for_sim(finish(padded));
  std::vector<Tensor> inputs = random_inputs(compiled.graph);
  for (int k = 0; k < 3; ++k) inputs[1].set(k, Scalar::from_integer(kI64, 14 - k));
  check_against_host(compiled, inputs);
}

TEST_CASE("a scan is right to either side of each change of team and of piece") {
  const int64_t length = GENERATE(1, 2, 4, 5, 31, 32, 33, 128, 132, 512, 513, 2048, 2052, 5001);
  const int64_t axis = GENERATE(0, 1);
  Builder b;
  const Value x = b.input({kF32, axis == 0 ? Shape{length, 17} : Shape{3, length}});
  const Value counts = scan(kAdd, cast(pointwise(kLt, x, like(x, 0)), kI64), axis);
  const CompiledGraph compiled =
      compile_for_sim(finish(scan(kMax, scan(kAdd, x, axis) * x, axis), counts), GENERATE(75, 90));
  check_against_host(compiled);
  // Only scans that are apart can be split.
  CHECK((compiled.launches == 1) != compiled.uses("split in"));
}

TEST_CASE("a long scan is shared or split, and gives the same bits in any order of blocks") {
  const auto [shape, axis] = GENERATE(table<Shape, int64_t>(
      {{{100'000}, 0}, {{3, 70'001}, 1}, {{2049, 260}, 0}, {{5001, 33}, 0}, {{2, 3000, 64}, 1}}));
  Builder b;
  const Value x = b.input({kF32, shape});
  const Value counts = scan(kAdd, cast(pointwise(kLt, x, like(x, 0)), kI32), axis);
  const Graph graph = finish(scan(kAdd, x, axis) * x, counts, scan(kMax, x, axis));
  const int arch = GENERATE(75, 90);
  const CompiledGraph compiled = GENERATE(false, true)
                                     ? compile_with_schedule(graph, "split in", arch)
                                     : compile_for_sim(graph, arch);
  CAPTURE(compiled.schedules);
  CHECK((compiled.uses("split in") || compiled.uses("columns scanned, teams of 128")));
  CHECK(compiled.spill_bytes == 0);
  const std::vector<Tensor> inputs = random_inputs(compiled.graph);
  CHECK(check_against_host(compiled, inputs).outputs == simulate(compiled, inputs, 2).outputs);
}

TEST_CASE("a scan of symbolic length is split only where it is long") {
  constexpr Range kRange = {0, 1 << 24};
  static const CompiledGraph kCompiled = [&] {
    Builder b({kRange});
    return compile_for_sim(finish(scan(kAdd, b.input({kF32, {2, Expr::symbol(0, kRange)}}), 1)));
  }();
  const int64_t length = GENERATE(0, 1, 1025, 65536, 65537);
  check_against_host(kCompiled, random_inputs(kCompiled.graph, {&length, 1}));
  CHECK(kCompiled.launches == 2);
}

TEST_CASE("a long scan of equal terms does not drift") {
  Builder b;
  const Value x = b.input({kF32, {100'000, 16}}, Layout{{0, 1}});
  Tensor tenths = Tensor::zeros(kF32, {100'000, 16});
  for (int64_t k = 0; k < tenths.element_count(); ++k) tenths.set(k, Scalar::from_real(kF32, 0.1));
  const SimulatedRun run = simulate(compile_for_sim(finish(scan(kAdd, x, 0))), {&tenths, 1});
  CHECK(run.outputs[0].at(tenths.element_count() - 1).real() == Approx(10'000).epsilon(1e-6));
}

TEST_CASE("a thread takes a whole pooling window") {
  Builder b;
  Value x = b.input({kF32, {3, 16, 16}});
  for (const int axis : {1, 2}) x = pad(x, axis, 1, 1, b.fill(Scalar::lowest(kF32)));
  const Shape shape = {3, 8, 8, 3, 3};
  const Coordinates i = axis_variables(shape);
  const Value windows = view(x, shape, {i[0], 2 * i[1] + i[3], 2 * i[2] + i[4]});
  const CompiledGraph compiled = compile_for_sim(finish(reduce(kMax, windows, Ints{3, 4}, false)));
  check_against_host(compiled);
  CHECK(compiled.launches == 1);
  CHECK(compiled.source.find("ColumnTeam<1, 128>") != std::string::npos);
}

}  // namespace
}  // namespace kfuse::testing
