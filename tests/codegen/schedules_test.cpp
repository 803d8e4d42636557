// Each schedule's values at the sizes where its choices change, and the traffic that it makes.
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cmath>

#include "clients/runtime/tensor_run.h"
#include "compiler/ops/selection.h"
#include "compiler/reference/evaluate.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

void check_moved_once_in_vectors(const sim::Transfers& transfers, int64_t bytes) {
  CHECK(transfers.bytes == bytes);
  CHECK(transfers.accesses[4] * 16 == bytes);
}

TEST_CASE("a pointwise kernel has right tails") {
  const int64_t length = GENERATE(1, 7, 8, 9, 341, 1024, 1027);
  Builder b;
  const Value x = b.input({kBF16, {3, length}});
  const Value bias = b.input({kBF16, {length}});
  const Value scale = b.input({kF32, {3, 1}});
  const CompiledGraph compiled =
      compile_for_sim(finish(gelu_by_erf(widen(x + bias)) * scale, -x), GENERATE(75, 90));
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.launches == 1);
  CHECK(run.input_traffic[0].read.bytes == 3 * length * 2);
  CHECK(run.input_traffic[0].read.accesses[4] == 3 * length / 8);
}

TEST_CASE("8-bit floats move in whole vectors") {
  constexpr int64_t kElements = 4L * 512;
  Builder b;
  const Value x = b.input({kF8E5M2, {4, 512}});
  const Value wide = cast(x, kF32);
  const Value scale = reduce(kMax, pointwise(kAbs, wide), std::array{1L}, true);
  const CompiledGraph compiled =
      compile_for_sim(finish(cast(wide / scale, kF8E4M3FN)), GENERATE(75, 90));
  const std::vector<Tensor> inputs = random_inputs(compiled.graph);
  const SimulatedRun run = simulate(compiled, inputs);
  CHECK(run.outputs == value_of(evaluate_graph(compiled.graph, inputs)));
  check_moved_once_in_vectors(run.input_traffic[0].read, kElements);
  check_moved_once_in_vectors(run.output_traffic[0].written, kElements);
}

// The kernels' loops over the elements of a vector.
std::string element_loops(const CompiledGraph& compiled) {
  std::string loops;
  int depth = 0;
  for (const auto line : absl::StrSplit(compiled.source, '\n')) {
    if (depth == 0 && !absl::StrContains(line, "for (int e = 0;")) continue;
    depth += static_cast<int>(std::ranges::count(line, '{') - std::ranges::count(line, '}'));
    absl::StrAppend(&loops, line, "\n");
  }
  return loops;
}

TEST_CASE("the elements of a vector divide by no symbolic size") {
  constexpr Range kRange = {0, 4096};
  const Expr m = Expr::symbol(0, kRange);
  const Expr n = Expr::symbol(1, kRange);
  Builder b({kRange, kRange});
  const Value x = b.input({kI16, {5, m, n}});
  const Value by_column = b.input({kI16, {n}});
  const Value by_row = b.input({kI16, {m, 1}});
  const Value by_plane = b.input({kI16, {5, 1, n}});
  const Value y = (x + by_column) * by_row + by_plane;
  const Value padded = pad(reshape(y, {5 * m * n}), 0, 11, 2, like(x, 7));
  const Value result =
      std::array{y, padded, concat(std::array{y, x}, 2), sum(y, {1, 2})}[GENERATE(0, 1, 2, 3)];
  const CompiledGraph compiled =
      compile_with_schedule(finish(result), "vectors of", GENERATE(75, 90));
  const std::string loops = element_loops(compiled);
  INFO(compiled.schedules << loops);
  CHECK(absl::StrContains(loops, ".move_to("));
  for (const char* division : {"div(", "div<", "mod("}) CHECK(!absl::StrContains(loops, division));
  // A vector of 8 spans many rows, two, or one.
  for (const Ints& sizes : {Ints{0, 3}, Ints{3, 0}, Ints{1, 1}, Ints{11, 1}, Ints{1, 11},
                            Ints{2, 3}, Ints{3, 7}, Ints{3, 8}, Ints{3, 9}, Ints{7, 61}}) {
    check_against_host(compiled, random_inputs(compiled.graph, sizes));
  }
}

TEST_CASE("each half of a rotated row is loaded only where it is wanted") {
  Builder b;
  const Value x = b.input({kF16, {5, 128}});
  const Value rotated = concat(std::array{-slice(x, 1, 64, 64), slice(x, 1, 0, 64)}, 1);
  const SimulatedRun run = check_against_host(compile_for_sim(finish(rotated)));
  check_moved_once_in_vectors(run.input_traffic[0].read, 5 * 128 * 2);
  check_moved_once_in_vectors(run.output_traffic[0].written, 5 * 128 * 2);
}

TEST_CASE("a rotary embedding loads each half of a row once") {
  const int64_t length = GENERATE(14, 16, 18, 128);
  Builder b;
  const Value x = b.input({kF16, {5, 3, length}});
  const Value table = b.input({kF16, {5, 1, length}});
  const int64_t half = length / 2;
  const Value rotated = concat(std::array{-slice(x, 2, half, half), slice(x, 2, 0, half)}, 2);
  const SimulatedRun run =
      check_against_host(compile_for_sim(finish(x + rotated * table), GENERATE(75, 90)));
  CHECK(run.input_traffic[0].read.bytes == (length >= 16 ? 1 : 2) * 15 * length * 2);
}

TEST_CASE("a transpose goes through tiles, with its producers and consumers") {
  const int arch = GENERATE(75, 90);
  const auto [dtype, rows, columns, schedule] =
      GENERATE(table<DType, int64_t, int64_t, std::string>({
          {kF16, 128, 192, "tiles of 64"},
          {kF16, 72, 200, "tiles of 64"},
          {kF16, 32, 32, "tiles of 64"},
          {kF16, 32, 24, "tiles of 32"},
          {kF16, 65, 63, "tiles of 32"},
          {kF32, 36, 100, "tiles of 32"},
          {kF32, 40, 16, "tiles of 32"},
          {kF32, 40, 15, "pointwise"},
          {kI8, 128, 144, "tiles of 128"},
          {kF64, 34, 18, "tiles of 16"},
      }));
  Builder b;
  const Value x = b.input({dtype, {2, rows, columns}});
  const Value y = b.input({dtype, {2, columns, rows}});
  const Value scale = b.input({dtype, {columns, 1}});
  const CompiledGraph compiled =
      compile_for_sim(finish(x + transpose(y * scale, Ints{0, 2, 1})), arch);
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.uses(schedule));
  CHECK(run.counters.bank_conflicts == 0);
  const int64_t bytes = 2 * rows * columns * bytes_of(dtype);
  CHECK(run.input_traffic[1].read.bytes == bytes);
  if (compiled.uses("vectors of 1,") || schedule == "pointwise") return;
  check_moved_once_in_vectors(run.input_traffic[1].read, bytes);
  check_moved_once_in_vectors(run.output_traffic[0].written, bytes);
}

TEST_CASE("a value is stored in two layouts and reduced, all in vectors") {
  const auto [rows, columns] = GENERATE(std::pair(256, 128), std::pair(160, 288));
  Builder b;
  const Value x = b.input({kBF16, {rows, columns}});
  const Value shift = b.input({kBF16, {}});
  const Value y = cast(x, kI8);
  const Value top = reduce(kMax, x, Ints{0, 1}, false);
  const Value total = sum(cast(y, kI32), {0, 1});
  const CompiledGraph compiled = compile_with_schedule(
      finish(y, transpose(y, Ints{1, 0}), top + shift, total), "each reduced");
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.launches == 2);
  CHECK(run.counters.bank_conflicts == 0);
  check_moved_once_in_vectors(run.input_traffic[0].read, 2 * rows * columns);
  for (const int output : {0, 1})
    check_moved_once_in_vectors(run.output_traffic[output].written, rows * columns);
}

TEST_CASE("a store that widens is made by pairs of lanes") {
  const DType narrow = GENERATE(kI8, kBF16);
  const int64_t length = GENERATE(32, 96, 4128);
  Builder b;
  const Value x = cast(b.input({narrow, {5, length}}), kF32);
  const Value y = GENERATE(false, true) ? softmax(x, Ints{1}) : x;
  const CompiledGraph compiled = compile_for_sim(finish(y));
  CHECK(compiled.mentions("store_in_pairs"));
  check_moved_once_in_vectors(check_against_host(compiled).output_traffic[0].written,
                              5 * length * 4);
}

TEST_CASE("groups within a row are reduced in the row's kernel") {
  const auto [length, group] = GENERATE(std::pair(8, 2), std::pair(96, 4), std::pair(768, 32),
                                        std::pair(1280, 256), std::pair(4096, 128));
  CAPTURE(length, group);
  Builder b;
  const Value x = widen(b.input({kBF16, {7, length}}));
  const Value squares = reduce(kAdd, x * x, Ints{1}, true);
  const Value groups = reshape(x * pointwise(kRsqrt, squares), {7, length / group, group});
  const Value scales = reduce(kMax, pointwise(kAbs, groups), Ints{2}, true);
  const CompiledGraph compiled =
      compile_for_sim(finish(groups / scales, scales), Target{.launch_ns = 0.01});
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.launches == 1);
  CHECK(run.input_traffic[0].read.bytes == 7 * length * 2);
  CHECK(run.output_traffic[1].written.bytes == 7 * length / group * 4);
}

TEST_CASE("an input is read no wider than its alignment and strides allow") {
  const auto [alignment, stride, width] =
      GENERATE(table<int, int, int>({{16, 64, 4}, {8, 64, 3}, {2, 64, 1}, {16, 66, 2}}));
  Builder b;
  const Value x = b.input({kF16, {4, 64}}, Layout{{stride, 1}, alignment});
  const SimulatedRun run = check_against_host(compile_for_sim(finish(x * x, sum(x, {1}))));
  CHECK(run.input_traffic[0].read.accesses[width] == (4 * 64 * 2) >> width);
}

TEST_CASE("rows in registers are right to either side of each change of team") {
  const int arch = GENERATE(75, 90);
  const auto [length, team] = GENERATE(table<int64_t, std::string>({
      {2, "RowTeam<1, 128>"},
      {3, "RowTeam<4, 32>"},
      {28, "RowTeam<4, 32>"},
      {32, "RowTeam<8, 16>"},
      {60, "RowTeam<8, 16>"},
      {64, "RowTeam<16, 8>"},
      {124, "RowTeam<16, 8>"},
      {128, "RowTeam<32, 4>"},
      {1279, "RowTeam<32, 4>"},
      {1280, "RowTeam<32, 4>"},
      {1284, "RowTeam<64, 2>"},
      {2560, "RowTeam<64, 2>"},
      {2564, "RowTeam<128, 1>"},
      {5120, "RowTeam<128, 1>"},
      {5124, "RowTeam<256, 1>"},
      {10240, "RowTeam<256, 1>"},
      {10244, "RowTeam<512, 1>"},
      {20480, "RowTeam<512, 1>"},
  }));
  const CompiledGraph compiled = compile_for_sim(softmax_of(kF32, {5, length}, 1), arch);
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.mentions(team));
  CHECK(compiled.spill_bytes == 0);
  CHECK(run.counters.bank_conflicts == 0);
  CHECK(run.input_traffic[0].read.bytes == 5 * length * 4);
  if (length % 4 == 0) check_moved_once_in_vectors(run.output_traffic[0].written, 5 * length * 4);
}

TEST_CASE("rows of odd length move in vectors, but for their edges") {
  const DType dtype = GENERATE(kF32, kBF16);
  const int64_t length = GENERATE(129, 1023, 4099, 50257);
  Builder b;
  const Value x = b.input({dtype, {9, length}});
  const Value weight = b.input({dtype, {length}});
  const SimulatedRun run = check_against_host(compile_for_sim(
      finish(cast(softmax(widen(x) * widen(weight), Ints{1}), dtype)), GENERATE(75, 90)));
  const sim::Transfers& written = run.output_traffic[0].written;
  CHECK(written.bytes == 9 * length * bytes_of(dtype));
  CHECK(written.bytes - written.accesses[4] * 16 < 9 * 32);
}

TEST_CASE("an odd row is peeled from sixteen vectors on") {
  const int64_t length = GENERATE(63, 65);
  const CompiledGraph compiled =
      compile_for_sim(softmax_of(kF32, {9, length}, 1), GENERATE(75, 90));
  check_against_host(compiled);
  CHECK(compiled.uses("peeled") == (length > 64));
}

TEST_CASE("a symbolic row length selects among variants") {
  constexpr Range kRange = {0, 1 << 16};
  static const CompiledGraph kCompiled =
      compile_for_sim(softmax_of(kF32, {3, Expr::symbol(0, kRange)}, 1, {kRange}),
                      Target{.arch = 75, .multiprocessors = 1});
  const int64_t length = GENERATE(0, 1, 2, 3, 4, 5, 7, 1023, 1024, 1025, 8191, 8192, 8193);
  const SimulatedRun run =
      check_against_host(kCompiled, random_inputs(kCompiled.graph, {&length, 1}));
  CHECK(kCompiled.launches == 1);
  CHECK(kCompiled.spill_bytes == 0);
  CHECK(run.input_traffic[0].read.bytes == (length <= 8192 ? 1 : 2) * 3 * length * 4);
  CHECK(run.output_traffic[0].written.accesses[2] <= 3 * 6);
}

TEST_CASE("a long sum of equal terms does not drift") {
  Builder b;
  const Value x = b.input({kF32, {200'000, 16}}, Layout{{0, 1}});
  Tensor tenths = Tensor::zeros(kF32, {200'000, 16});
  for (int64_t k = 0; k < tenths.element_count(); ++k) tenths.set(k, Scalar::from_real(kF32, 0.1));
  const SimulatedRun run = simulate(compile_for_sim(finish(sum(x, {0}))), {&tenths, 1});
  CHECK(run.outputs[0].at(0).real() == Approx(20'000).epsilon(1e-6));
}

TEST_CASE("every reduction works in every kind of dtype") {
  const DType dtype = GENERATE(kBool, kI8, kU16, kI64, kF16, kF64);
  const int64_t axis = GENERATE(0, 1);
  Builder b;
  const Value x = b.input({dtype, {70, 1030}});
  std::vector<Value> results;
  for (const Primitive combiner : {kAdd, kMul, kMin, kMax}) {
    if (dtype == kBool ? combiner >= kMin : combiner != kMul || is_integer(dtype)) {
      results.push_back(reduce(combiner, x, Ints{axis}, false));
    }
  }
  const CompiledGraph compiled = compile_for_sim(finish(results));
  check_against_host(compiled);
  CHECK(compiled.launches == 1);
}

TEST_CASE("a NaN or an infinity anywhere in a row gives the host's answer") {
  const int64_t length = GENERATE(33, 2048);
  const CompiledGraph compiled =
      compile_for_sim(softmax_of(kF32, {4, length}, 1), GENERATE(75, 90));
  std::vector<Tensor> inputs = random_inputs(compiled.graph);
  inputs[0].set(length - 1, Scalar::from_real(kF32, std::nan("")));
  inputs[0].set(length + 17, Scalar::highest(kF32));
  for (int64_t k = 2 * length + 1; k < 4 * length; ++k) inputs[0].set(k, Scalar::lowest(kF32));
  check_against_host(compiled, inputs);
}

TEST_CASE("one plan serves every value of its symbols, 0 and 1 included") {
  const Range range = GENERATE(Range{0, 2000}, Range{0, kMaxElements});
  Builder b({range, range});
  const Value x = b.input({kF32, {Expr::symbol(0, range), Expr::symbol(1, range)}});
  const Value y = b.input({kF32, {Expr::symbol(0, range), 3}});
  const CompiledGraph compiled = compile_for_sim(finish(softmax(x, Ints{1}), sum(x, {1}), y * y));
  CHECK(compiled.mentions("using Index = long long") == (range.max == kMaxElements));
  for (const Ints& symbols : {Ints{0, 5}, Ints{5, 0}, Ints{1, 1}, Ints{3, 129}, Ints{7, 1500}}) {
    check_against_host(compiled, random_inputs(compiled.graph, symbols));
  }
}

TEST_CASE("indices are 64-bit from 2^31 elements on") {
  for (const int64_t rows : {int64_t{1} << 18, int64_t{1} << 19}) {
    CHECK(compile_for_sim(softmax_of(kF16, {rows, 4096}, 1)).mentions("using Index = long long") ==
          (rows * 4096 >= int64_t{1} << 31));
  }
}

TEST_CASE("rows past a grid dimension, and elements past 2^31, are reached") {
  constexpr int64_t kLength = 1 << 15;
  const int64_t rows = GENERATE(70'000, 300'000);
  Builder b;
  const Value x = b.input({kI64, {1}});
  const Coordinates i = axis_variables({rows, kLength});
  const Value positions = x + b.index(i[0] * kLength + i[1], {rows, kLength});
  // Only every few thousandth row is run, so the maxima are checked in the kernel, by a gather.
  const Value last = reduce(kMax, positions, Ints{1}, false) - x;
  const Value error = last - b.index((i[0] + 1) * kLength - 1, {rows});
  const CompiledGraph compiled =
      compile_for_sim(finish(gather(x, {rows}, {0}, std::array{Subscript{0, error}})));
  runtime::Simulation simulation{.options = {.sample_blocks = 16}};
  require_ok(runtime::run_on_tensors(*runtime::open_sim_device(), compiled.plan,
                                     std::array{Tensor::zeros(kI64, {1})},
                                     {.simulation = &simulation})
                 .status());
  CHECK(simulation.counters.blocks == 16);
}

TEST_CASE("an input that repeats along an empty row is not read") {
  const int64_t count = GENERATE(0, 1);
  const Range range = {0, GENERATE(3, 100'000)};
  Builder b({range});
  const Value x = b.input({kI32, {2, Expr::symbol(0, range)}}, Layout{{1, 0}});
  const Value bias = b.input({kI32, {2}});
  const CompiledGraph compiled = compile_for_sim(finish(reduce(kAdd, x, Ints{1}, false) + bias));
  check_against_host(compiled, random_inputs(compiled.graph, {&count, 1}));
}

TEST_CASE("a subscript that repeats along an empty row is not checked") {
  const int64_t count = GENERATE(0, 3);
  const Range range = {0, 100};
  const Expr length = Expr::symbol(0, range);
  Builder b({range});
  const Value x = b.input({kI32, {2, length}});
  const Value indices = b.input({kI64, {2, 1}});
  const Value taken = take_along(x, 1, broadcast_to(indices, {2, length}));
  const CompiledGraph compiled = compile_for_sim(finish(reduce(kAdd, taken, Ints{1}, false)));
  std::vector<Tensor> inputs = random_inputs(compiled.graph, {&count, 1});
  for (const int64_t row : {0, 1}) inputs[1].set(row, Scalar::from_integer(kI64, row));
  check_against_host(compiled, inputs);
}

TEST_CASE("a row with an axis of 0 or 1 touches nothing when it is empty") {
  const int64_t count = GENERATE(0, 1);
  const Range range = {0, 1};
  const Expr n = Expr::symbol(0, range);
  const Expr inner = GENERATE(false, true) ? n : 4;
  Builder b({range});
  const Value y = b.input({kI32, {2, n, inner}});
  const Value x = b.input({kI32, {2, 1 + n, 1}});
  const Value product = y * slice(x, 1, 1, n);
  const Value sum = reduce(kAdd, product, Ints{1, 2}, true);
  const CompiledGraph compiled = compile_for_sim(finish(sum, product - sum));
  check_against_host(compiled, random_inputs(compiled.graph, {&count, 1}));
}

}  // namespace
}  // namespace kfuse::testing
