// Reductions that one block's registers do not hold, and those down columns: their values at the
// sizes where the schedule changes, and how often they read their input.
#include <cmath>

#include "compiler/pipeline.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

// A GPU that two rows fill, so that they are not split.
Target small_gpu(int arch) { return {.arch = arch, .multiprocessors = 1}; }

Graph norm_graph(const Shape& shape, const Ints& axes) {
  Builder b;
  const Value x = b.input({kF32, shape});
  const Moments m = moments(x, axes);
  const Value variance = m.sum_of_squares / element_count(x, axes);
  return finish(m.centred * pointwise(kRsqrt, variance), variance);
}

// Returns how often the first input was read.
double check_reads(const CompiledGraph& compiled, std::string_view schedule,
                   std::span<const Tensor> inputs) {
  INFO(compiled.schedules);
  const SimulatedRun run = check_against_host(compiled, inputs);
  CHECK(compiled.uses(schedule));
  CHECK(compiled.spill_bytes == 0);
  CHECK(run.counters.bank_conflicts == 0);
  return static_cast<double>(run.input_traffic[0].read.bytes) /
         static_cast<double>(inputs[0].element_count() * bytes_of(inputs[0].dtype));
}

double check_reads(const CompiledGraph& compiled, std::string_view schedule) {
  return check_reads(compiled, schedule, random_inputs(compiled.graph));
}

TEST_CASE("a long row stays on the chip as far as the architecture lets it") {
  const auto [arch, length, schedule, reads] = GENERATE(table<int, int64_t, std::string, int>({
      {90, 32768, "rows in registers, teams", 1},
      {90, 32776, "clusters of 4", 1},
      {90, 65536, "clusters of 4", 1},
      {90, 65544, "clusters of 8", 1},
      {90, 70001, "peeled, clusters of 8", 1},
      {90, 262144, "clusters of 8", 1},
      {90, 262152, "rows streamed", 2},
      {80, 32776, "in shared memory", 1},
      {80, 81408, "in shared memory", 1},
      {80, 81416, "rows streamed", 2},
      {75, 32768, "rows in registers, teams", 1},
      {75, 32776, "rows streamed", 2},
      {75, 40001, "rows streamed, peeled", 2},
  }));
  CHECK(check_reads(compile_for_sim(softmax_of(kBF16, {2, length}, 1), small_gpu(arch)),
                    schedule) == reads);
}

TEST_CASE("a row of bytes fits the shared memory of sm_75") {
  const int64_t length = GENERATE(32784, 61440, 61456);
  Builder b;
  const Value x = b.input({kI8, {2, length}});
  const CompiledGraph compiled =
      compile_for_sim(finish(x - reduce(kMax, x, Ints{1}, true)), small_gpu(75));
  CHECK(check_reads(compiled, length <= 61440 ? "in shared memory" : "streamed") ==
        (length <= 61440 ? 1 : 2));
}

TEST_CASE("under strict numerics a softmax does not go online") {
  const Graph graph = softmax_of(kF32, {2, 40000}, 1);
  CHECK(check_reads(compile_for_sim(graph, small_gpu(75), Numerics::kStrict), "streamed") == 3);
}

TEST_CASE("an online softmax gives the host's answer for NaN and the infinities") {
  const int64_t length = 40000;
  const Target target = GENERATE(small_gpu(75), Target{.arch = 75}, Target{});
  const CompiledGraph compiled = compile_for_sim(softmax_of(kF32, {5, length}, 1), target);
  std::vector<Tensor> inputs = random_inputs(compiled.graph);
  inputs[0].set(length - 1, Scalar::from_real(kF32, std::nan("")));
  inputs[0].set(length + 17, Scalar::highest(kF32));
  for (int64_t k = 2 * length; k < 4 * length - 3; ++k) inputs[0].set(k, Scalar::lowest(kF32));
  for (int64_t k = 0; k < length; ++k) {
    inputs[0].set(4 * length + k, Scalar::from_real(kF32, static_cast<double>(k) / 64));
  }
  check_against_host(compiled, inputs);
}

TEST_CASE("a variance in one pass is accurate when the mean dwarfs the spread") {
  const auto [shape, axes] = GENERATE(table<Shape, Ints>(
      {{{2, 100'000}, {1}}, {{2, 100'003}, {1}}, {{20'000, 32}, {0}}, {{40, 2, 2500}, {0, 2}}}));
  const CompiledGraph compiled = compile_for_sim(norm_graph(shape, axes), 75);
  std::vector<Tensor> inputs = random_inputs(compiled.graph);
  CHECK(check_reads(compiled, "split in", inputs) == 2);
  CHECK(compiled.launches == (compiled.uses("and combined by") ? 3 : 2));
  // These values are exact at either offset.
  std::vector<Tensor> shifted = inputs;
  for (int64_t k = 0; k < inputs[0].element_count(); ++k) {
    const double x = std::round(inputs[0].at(k).real() * 16) / 16;
    inputs[0].set(k, Scalar::from_real(kF32, x));
    shifted[0].set(k, Scalar::from_real(kF32, x + 1e6));
  }
  CHECK(simulate(compiled, shifted).outputs[1].at(1).real() ==
        Approx(check_against_host(compiled, inputs).outputs[1].at(1).real()).epsilon(1e-6));
}

TEST_CASE("a norm in one pass subtracts the mean of its own variance") {
  const int64_t length = 100'000;
  Builder b;
  const Moments m = moments(b.input({kF32, {3, length}}), Ints{1});
  const Value scale = pointwise(kRsqrt, m.sum_of_squares + like(m.mean, 1e-5));
  const CompiledGraph compiled = compile_for_sim(finish(m.centred * scale, m.mean), 75);
  Tensor x = Tensor::zeros(kF32, {3, length});
  for (int64_t k = 0; k < x.element_count(); ++k) x.set(k, Scalar::from_real(kF32, 1e6 + 0.1));
  x.set(length, Scalar::highest(kF32));
  x.set(2 * length + 777, Scalar::lowest(kF32));
  const SimulatedRun run = simulate(compiled, {&x, 1});
  CHECK(run.outputs[0].at(5).real() == 0);
  CHECK(run.outputs[1].at(1) == Scalar::highest(kF32));
  CHECK(run.outputs[1].at(2) == Scalar::lowest(kF32));
}

TEST_CASE("a split row takes 64-bit indices where a run would step past 2^31") {
  Builder b;
  const Value x = b.input({kF32, {(int64_t{1} << 31) - (1 << 21)}}, Layout{{0}});
  CHECK(compile_for_sim(finish(sum(x, {0}))).source.find("using Index = long long") !=
        std::string::npos);
}

TEST_CASE("partial results take no workspace at sizes that are not split") {
  constexpr Range kRange = {0, 1 << 30};
  Builder b({kRange, kRange});
  const Value x = b.input({kF32, {Expr::symbol(0, kRange), Expr::symbol(1, kRange)}});
  StageTimes times;
  const Program program = value_of(compile(finish(moments(x, Ints{0}).sum_of_squares), {}, times));
  CHECK(evaluate(program.workspace_bytes, Ints{4, 50'000'000}) == 0);
  const int64_t split = evaluate(program.workspace_bytes, Ints{100'000, 1000});
  CHECK(split > 0);
  CHECK(split < 100'000 * 1000 * 4 / 100);
}

TEST_CASE("a full reduction is split from a quarter of a megabyte on") {
  const int arch = GENERATE(75, 90);
  const int64_t length = GENERATE(65532, 65536, 65537, 1'000'003);
  Builder b;
  const Value x = b.input({kF32, {length}});
  const CompiledGraph compiled =
      compile_for_sim(finish(mean(x * x, Ints{0}, false), reduce(kMax, x, Ints{0}, false)), arch);
  CHECK(check_reads(compiled, "rows streamed") == 1);
  CHECK(compiled.launches == (length < 65536 ? 1 : 2));
}

TEST_CASE("a split reduction gives the same bits in any order of blocks") {
  Builder b;
  const CompiledGraph compiled = compile_for_sim(finish(sum(b.input({kF32, {300'000}}), {0})));
  const std::vector<Tensor> inputs = random_inputs(compiled.graph);
  CHECK(simulate(compiled, inputs, 1).outputs == simulate(compiled, inputs, 2).outputs);
}

TEST_CASE("only the variant for the longest rows is split") {
  constexpr Range kRange = {0, 1 << 30};
  const Expr symbol = Expr::symbol(0, kRange);
  static const CompiledGraph kRows =
      compile_for_sim(softmax_of(kF32, {2, symbol}, 1, {kRange}), 75);
  const int64_t length = GENERATE(0, 9, 65536, 65537);
  check_against_host(kRows, random_inputs(kRows.graph, {&length, 1}));
  CHECK(kRows.launches == 2);
}

TEST_CASE("columns move in vectors, and are held, streamed or split by their length") {
  const int arch = GENERATE(75, 90);
  const auto [length, columns, schedule, reads] =
      GENERATE(table<int64_t, int64_t, std::string, int>({
          {2, 64, "columns in registers, teams of 1, vectors of 4", 1},
          {15, 64, "columns in registers, teams of 1,", 1},
          {16, 64, "columns in registers, teams of 2,", 1},
          {100, 15, "columns in registers, teams of 4, vectors of 1", 1},
          {100, 16, "columns in registers, teams of 16, vectors of 4", 1},
          {100, 33, "columns in registers, teams of 4, vectors of 1", 1},
          {1024, 40, "columns in registers, teams of 64, vectors of 4", 1},
          {1025, 40, "columns streamed, teams of 256", 2},
          {5000, 33, "split in", 2},
      }));
  const CompiledGraph compiled = compile_for_sim(softmax_of(kF32, {length, columns}, 0), arch);
  CHECK(check_reads(compiled, schedule) == reads);
}

TEST_CASE("the sum of a column takes narrow blocks or is split, and moves in whole sectors") {
  const int arch = GENERATE(75, 90);
  const int64_t length = GENERATE(2047, 2048, 2049, 32769);
  Builder b;
  // A tensor is placed no better than it says, and a sector has 32 bytes.
  const Value x = b.input({kBF16, {length, 192}}, Layout{{192, 1}, 32});
  const CompiledGraph compiled = compile_for_sim(finish(sum(x, {0})), arch);
  const sim::Transfers read = check_against_host(compiled).input_traffic[0].read;
  CHECK(compiled.launches == (length < 32768 ? 1 : 2));
  CHECK(read.bytes == length * 192 * 2);
  CHECK(read.accesses[4] * 16 == read.bytes);
  CHECK(read.sectors * 32 == read.bytes);
}

TEST_CASE("a channels-last group norm moves in vectors, and stores each statistic once") {
  const int64_t run_length = GENERATE(2, 10, 12);
  const char* words = GENERATE("to a row", "and combined by");
  CAPTURE(run_length, words);
  Builder b;
  const Value x = b.input({kF16, {2, 2304, 32, run_length}});
  const Value weights = b.input({kF32, {32, run_length}});
  const Moments of_groups = moments(widen(x), Ints{1, 3});
  const Value y = of_groups.centred * pointwise(kRsqrt, of_groups.sum_of_squares) * weights;
  const CompiledGraph compiled = compile_with_schedule(finish(y, of_groups.sum_of_squares), words);
  const SimulatedRun run = check_against_host(compiled);
  CHECK(run.output_traffic[1].written.bytes == 2 * 32 * 4);
  if (!compiled.uses("to a row")) return;
  CHECK(run.input_traffic[0].read.bytes == 2 * 2 * 2304 * 32 * run_length * 2);
  CHECK(run.input_traffic[0].read.accesses[4] * 16 == run.input_traffic[0].read.bytes);
}

TEST_CASE("a channels-last group norm of small images can be spread too") {
  const int64_t pixels = GENERATE(2, 49, 784);
  Builder b;
  const Moments of_groups = moments(widen(b.input({kF16, {3, pixels, 32, 4}})), Ints{1, 3});
  const Value y = of_groups.centred * pointwise(kRsqrt, of_groups.sum_of_squares);
  check_against_host(compile_with_schedule(finish(y), "to a row"));
}

TEST_CASE("what one kernel leaves for another lies as the images that it comes from") {
  const bool is_channels_last = GENERATE(false, true);
  Builder b;
  const Shape shape = {4, 32, 24, 24};
  const Strides strides =
      strides_in_order(shape, is_channels_last ? Axes{0, 2, 3, 1} : Axes{0, 1, 2, 3});
  const Value x = b.input({kF32, shape}, Layout{strides});
  // It is too costly to compute twice, and its readers reduce along different axes.
  const Value y = pointwise(kErf, pointwise(kSin, x));
  const CompiledGraph compiled = compile_for_sim(finish(sum(y, {0, 2, 3}), sum(y * x, {1})));
  const SimulatedRun run = check_against_host(compiled);
  CAPTURE(compiled.schedules);
  REQUIRE(compiled.launches >= 2);
  uint64_t bytes = 0;
  uint64_t sectors = 0;
  for (const auto& [name, traffic] : run.counters.buffers) {
    bytes += traffic.read.bytes + traffic.written.bytes;
    sectors += traffic.read.sectors + traffic.written.sectors;
  }
  CHECK(sectors * 32 < 1.5 * bytes);
}

TEST_CASE("the backward pass of a norm reads its inputs once") {
  constexpr Range kRange = {0, 1 << 20};
  const int arch = GENERATE(75, 90);
  const auto [rows, length, reads] = GENERATE(table<int64_t, int64_t, int>({{300, 24, 1},
                                                                            {301, 333, 1},
                                                                            {130, 512, 1},
                                                                            {67, 520, 1},
                                                                            {20, 6552, 1},
                                                                            {20, 6560, 2},
                                                                            {0, 64, 1}}));
  const bool is_symbolic = rows % 2 == 0;
  Builder b(std::vector<Range>(is_symbolic ? 1 : 0, kRange));
  const Expr count = is_symbolic ? Expr::symbol(0, kRange) : rows;
  const std::array inputs = {b.input({kBF16, {count, length}}), b.input({kBF16, {count, length}}),
                             b.input({kBF16, {length}})};
  const Value dy = widen(inputs[0]);
  const Value x = widen(inputs[1]);
  const Value g = dy * widen(inputs[2]);
  const Value dx = g - mean(g, Ints{1}, true) - x * mean(g * x, Ints{1}, true);
  const CompiledGraph compiled =
      compile_for_sim(finish(cast(dx, kBF16), cast(sum(dy * x, {0}), kBF16), sum(dy, {0})),
                      Target{.arch = arch, .multiprocessors = 2});
  const SimulatedRun run = check_against_host(compiled, random_inputs(compiled.graph, {&rows, 1}));
  CAPTURE(arch, length, compiled.schedules);
  CHECK(compiled.uses("with accumulators over the rows") == (reads == 1));
  CHECK(run.input_traffic[0].read.bytes == reads * rows * length * 2);
  if (reads == 1) {
    CHECK(compiled.launches == 2);
    CHECK(compiled.spill_bytes == 0);
  }
}

TEST_CASE("columns of a symbolic length fill the GPU, and read their partial results seldom") {
  constexpr Range kRange{1, 1 << 20};
  Builder b({kRange, kRange});
  const Shape shape = {Expr::symbol(0, kRange), Expr::symbol(1, kRange), 64};
  const Value x = b.input({kF32, shape});
  const CompiledGraph compiled = compile_for_sim(finish(x - sum(x, {0, 1})));
  const Ints sizes = GENERATE(Ints{1, 1025}, Ints{64, 196}, Ints{65, 1024});
  const SimulatedRun run = check_against_host(compiled, random_inputs(compiled.graph, sizes));
  CAPTURE(sizes, compiled.schedules);
  uint64_t read_bytes = 0;
  for (const auto& [name, traffic] : run.counters.buffers) read_bytes += traffic.read.bytes;
  // Each thread reads a vector of totals. Were each block to read all pieces, it would be 285 MB.
  constexpr uint64_t kBytesOfTotals = 16 << 20;
  CHECK(read_bytes <= run.input_traffic[0].read.bytes + kBytesOfTotals);
  CHECK(run.counters.blocks >= 132);
}

TEST_CASE("rows too few for half the GPU are split, unless they are soon read") {
  const auto [rows, length, is_split] = GENERATE(table<int64_t, int64_t, bool>(
      {{64, 200'704, true}, {64, 65'536, false}, {128, 200'704, false}}));
  Builder b;
  const CompiledGraph compiled =
      compile_for_sim(finish(sum(widen(b.input({kBF16, {rows, length}})), {1})));
  CAPTURE(rows, length, compiled.schedules);
  CHECK(compiled.uses("split in") == is_split);
}

}  // namespace
}  // namespace kfuse::testing
