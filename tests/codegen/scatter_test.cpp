// Scatters: by atomics, in order, and those that replace.
#include <cmath>
#include <set>

#include "clients/runtime/tensor_run.h"
#include "compiler/ops/selection.h"
#include "compiler/reference/evaluate.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

constexpr Range kRange = {0, 1000};

// The inputs of a scatter into the rows of a table.
struct RowScatter {
  RowScatter(DType dtype, const Expr& rows, const Expr& count, const Expr& length)
      : builder(std::vector<Range>((rows + count).constant() ? 0 : 1, kRange)),
        table(builder.input({dtype, {rows, length}})),
        updates(builder.input({dtype, {count, length}})),
        selection(slices_at(table, 0, builder.input({kI64, {count}}))) {}

  Builder builder;
  Value table;
  Value updates;
  Selection selection;
};

// The indices repeat, and leave out the last of five rows.
std::vector<Tensor> scatter_inputs(const Graph& graph, int64_t symbol = 0) {
  std::vector<Tensor> inputs = random_inputs(graph, {&symbol, 1});
  for (int64_t k = 0; k < inputs[2].element_count(); ++k) {
    inputs[2].set(k, Scalar::from_integer(kI64, k * k % 7 % 4));
  }
  return inputs;
}

TEST_CASE("a sum of rows takes vector atomics where the architecture and the rows allow") {
  const int arch = GENERATE(75, 90);
  const int64_t length = GENERATE(1, 3, 4, 5, 128, 130, 132);
  RowScatter x(kF32, 5, 9, length);
  const Value zeros = broadcast_to(like(x.table, 0), x.table.shape());
  const CompiledGraph compiled =
      compile_for_sim(finish(scatter(kAdd, zeros, x.selection, pointwise(kTanh, x.updates))), arch);
  const SimulatedRun run = check_against_host(compiled, scatter_inputs(compiled.graph));
  CHECK(compiled.uses(arch == 90 && length % 4 == 0 ? "atomics, vectors of 4"
                                                    : "atomics, vectors of 1"));
  // A memset, and one kernel that computes the updates too.
  CHECK(compiled.plan->steps.size() == 2);
  CHECK(compiled.launches == 1);
  CHECK(run.input_traffic[1].read.bytes == 9 * length * 4);
}

TEST_CASE("every combiner scatters every kind of dtype") {
  const int arch = GENERATE(75, 90);
  const DType dtype = GENERATE(kBool, kI8, DType::kU32, kI64, DType::kU64, kBF16, kF32, kF64);
  RowScatter x(dtype, 5, 6, 7);
  const auto by = [&](Primitive combiner) {
    return scatter(combiner, x.table, x.selection, x.updates);
  };
  const CompiledGraph compiled =
      compile_for_sim(finish(by(kAdd), by(kMul), by(kMin), by(kMax)), arch);
  std::vector<Tensor> inputs = scatter_inputs(compiled.graph);
  if (is_float(dtype)) inputs[1].set(8, Scalar::from_real(dtype, std::nan("")));
  check_against_host(compiled, inputs);
}

TEST_CASE("under strict numerics a sum is made in order, and keeps subnormals") {
  const int arch = GENERATE(75, 90);
  const int64_t length = GENERATE(1, 127, 128, 129);
  RowScatter x(kF32, 5, 70, length);
  const CompiledGraph compiled = compile_for_sim(
      finish(scatter(kAdd, x.table, x.selection, x.updates)), arch, Numerics::kStrict);
  std::vector<Tensor> inputs = scatter_inputs(compiled.graph);
  for (Tensor& tensor : std::span(inputs).first(2)) {
    for (int64_t k = 1; length > 1 && k < tensor.element_count(); k += length)
      tensor.set(k, Scalar::from_bits(kF32, 5));
  }
  CHECK(compiled.uses("scatter in order"));
  CHECK(simulate(compiled, inputs).outputs == value_of(evaluate_graph(compiled.graph, inputs)));
}

TEST_CASE("the order of a strict sum does not depend on how its updates lie in memory") {
  Builder b;
  const Value table = b.input({kF32, {5}});
  const Value updates = b.input({kF32, {6, 7}}, Layout{{1, 6}});
  const Value indices = b.input({kI64, {6, 7}}, Layout{{1, 6}});
  const CompiledGraph compiled = compile_for_sim(
      finish(scatter(kAdd, table, slices_at(table, 0, indices), updates)), 90, Numerics::kStrict);
  const std::vector<Tensor> inputs = scatter_inputs(compiled.graph);
  CHECK(simulate(compiled, inputs).outputs == value_of(evaluate_graph(compiled.graph, inputs)));
}

TEST_CASE("updates that repeat along an empty axis are not read") {
  const int64_t count = GENERATE(0, 3);
  Builder b({kRange});
  const Expr length = Expr::symbol(0, kRange);
  const Value table = b.input({kF32, {5, 6}});
  const Value updates = b.input({kF32, {length, 6}}, Layout{{0, 1}});
  const Value indices = b.input({kI64, {length}});
  const CompiledGraph compiled =
      compile_for_sim(finish(scatter(kMul, table, slices_at(table, 0, indices), updates)));
  std::vector<Tensor> inputs = scatter_inputs(compiled.graph, count);
  for (int64_t k = 6; k < inputs[1].element_count(); ++k) inputs[1].set(k, inputs[1].at(k % 6));
  check_against_host(compiled, inputs);
}

TEST_CASE("of the rows that replace one, the last stays, in any order of blocks") {
  const int arch = GENERATE(75, 90);
  const int64_t count = GENERATE(0, 1, 300);
  RowScatter x(kF16, 5, Expr::symbol(0, kRange), 64);
  const CompiledGraph compiled =
      compile_for_sim(finish(-scatter(x.table, x.selection, x.updates)), arch);
  const std::vector<Tensor> inputs = scatter_inputs(compiled.graph, count);
  Tensor expected = inputs[0];
  std::set<int64_t> replaced;
  for (int64_t k = 0; k < count * 64; ++k) {
    const int64_t row = *replaced.insert(inputs[2].at(k / 64).integer()).first;
    expected.set(row * 64 + k % 64, inputs[1].at(k));
  }
  for (int64_t k = 0; k < expected.element_count(); ++k) {
    expected.set(k, Scalar::from_real(kF16, -expected.at(k).real()));
  }
  for (const uint64_t seed : {1, 2}) {
    const SimulatedRun run = simulate(compiled, inputs, seed);
    CHECK(run.outputs[0] == expected);
    // Only the rows that stay are read, in vectors.
    CHECK(run.input_traffic[1].read.bytes == replaced.size() * 64 * 2);
    CHECK(run.input_traffic[1].read.accesses[4] == replaced.size() * 8);
  }
  CHECK(compiled.launches == 2);
}

TEST_CASE("a scatter leaves what it starts from as it was for other readers") {
  RowScatter x(kI32, 5, 9, 6);
  const Value start = x.table * x.table;
  const Value once = scatter(kAdd, start, x.selection, x.updates);
  const Value twice = scatter(kMax, once, x.selection, gather(once, x.selection) + x.updates);
  const CompiledGraph compiled = compile_for_sim(finish(start, once, twice, twice - start, once));
  check_against_host(compiled, scatter_inputs(compiled.graph));
}

TEST_CASE("equal updates at one index all count") {
  const Numerics numerics = GENERATE(Numerics::kDefault, Numerics::kStrict);
  Builder b;
  const Value counts = b.input({kF32, {3}});
  const Value indices = broadcast_to(b.fill(Scalar::from_integer(kI64, 1)), {1000});
  const CompiledGraph compiled = compile_for_sim(
      finish(scatter(kAdd, counts, slices_at(counts, 0, indices), like(counts, 1))), 90, numerics);
  const Tensor zeros = Tensor::zeros(kF32, {3});
  CHECK(simulate(compiled, {&zeros, 1}).outputs[0].at(1).real() == 1000);
}

TEST_CASE("a scatter outside its axis fails the run, and writes nothing there") {
  const int64_t rows = GENERATE(0, 5);
  const int64_t index = GENERATE(int64_t{-1}, 5, int64_t{1} << 32);
  const bool replaces = GENERATE(false, true);
  RowScatter x(kF32, Expr::symbol(0, kRange), 3, 8);
  const CompiledGraph compiled =
      compile_for_sim(finish(replaces ? scatter(x.table, x.selection, x.updates)
                                      : scatter(kAdd, x.table, x.selection, x.updates)));
  std::vector<Tensor> inputs = scatter_inputs(compiled.graph, rows);
  inputs[2].set(1, Scalar::from_integer(kI64, index));
  check_error(
      runtime::run_on_tensors(*runtime::open_sim_device(), compiled.plan, inputs, {}).status(),
      absl::StatusCode::kOutOfRange, "an index");
}

}  // namespace
}  // namespace kfuse::testing
