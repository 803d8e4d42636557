// Accesses that do not lie as a thread's vectors do: shifted, and across the rows.
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

uint64_t bytes_in_vectors(const sim::Transfers& transfers) { return 16 * transfers.accesses[4]; }

TEST_CASE("a load is shifted into place from every offset, and stays within its buffer") {
  const DType dtype = GENERATE(kI8, kBF16, kF32);
  CAPTURE(dtype);
  Builder b;
  // Each row starts one element later in its vector than the one before.
  const Value x = b.input({dtype, {48, 65}});
  const Value ends = concat(std::array{slice(x, 1, 0, 64), slice(x, 1, 1, 64)}, 0);
  const CompiledGraph compiled = compile_with_schedule(finish(-ends), "pointwise");
  const sim::Transfers read = check_against_host(compiled).input_traffic[0].read;
  CHECK(bytes_in_vectors(read) == read.bytes);
}

TEST_CASE("a concat of odd widths reads in vectors") {
  const int64_t first = GENERATE(1, 2, 3, 5, 129);
  Builder b;
  const Value x = b.input({kF32, {20, first}});
  const Value y = b.input({kF32, {20, 196 - first}});
  const CompiledGraph compiled =
      compile_with_schedule(finish(concat(std::array{-x, -y}, 1)), "pointwise, vectors of 4");
  const sim::Transfers read = check_against_host(compiled).input_traffic[1].read;
  CHECK(bytes_in_vectors(read) == read.bytes);
}

TEST_CASE("a buffer that ends within a vector is not read past its end") {
  Builder b;
  const CompiledGraph compiled = compile_for_sim(finish(-slice(b.input({kF16, {131}}), 0, 3, 128)));
  CHECK(check_against_host(compiled).input_traffic[0].read.bytes == 256);
}

TEST_CASE("a norm stages the tensors that cross its rows") {
  const DType dtype = GENERATE(kBF16, kF32);
  const auto [tokens, length] = GENERATE(std::pair(64, 96), std::pair(196, 768), std::pair(37, 50),
                                         std::pair(31, 2), std::pair(16, 1500));
  CAPTURE(dtype, tokens, length);
  Builder b;
  const Value image = b.input({dtype, {2, length, tokens}});
  const Value added = b.input({dtype, {2, tokens, length}});
  const Value x = widen(transpose(image, Ints{0, 2, 1})) + widen(added);
  const Value y = cast(softmax(x, Ints{2}), dtype);
  const CompiledGraph compiled =
      compile_with_schedule(finish(y, transpose(-y, Ints{0, 2, 1})), "staged");
  const SimulatedRun run = check_against_host(compiled);
  CHECK(compiled.launches == 1);
  CHECK(run.input_traffic[0].read.bytes == 2 * tokens * length * bytes_of(dtype));
  CHECK(run.output_traffic[1].written.bytes == 2 * tokens * length * bytes_of(dtype));
}

TEST_CASE("short rows are staged in whole vectors, however many there are") {
  const DType dtype = GENERATE(kF16, kF32);
  const int64_t length = GENERATE(3, 10, 49, 197);
  constexpr Range kRange = {0, 5000};
  Builder b({kRange});
  const Value x = widen(b.input({dtype, {Expr::symbol(0, kRange), length}}));
  const CompiledGraph compiled = compile_with_schedule(
      finish(cast(softmax(x, Ints{1}), dtype), reduce(kMax, x, Ints{1}, false)), "staged");
  for (const int64_t rows : {0, 1, 8, 255, 2049}) {
    CAPTURE(dtype, length, rows);
    const SimulatedRun run =
        check_against_host(compiled, random_inputs(compiled.graph, {&rows, 1}));
    const uint64_t bytes = rows * length * bytes_of(dtype);
    CHECK(run.input_traffic[0].read.bytes == bytes);
    CHECK(bytes_in_vectors(run.input_traffic[0].read) == bytes / 16 * 16);
    CHECK(bytes_in_vectors(run.output_traffic[0].written) == bytes / 16 * 16);
  }
}

TEST_CASE("the sum of a few columns reads each sector once") {
  const int64_t columns = GENERATE(2, 3, 6, 12);
  Builder b;
  const Value x = b.input({kF32, {40000, columns}}, Layout{{columns, 1}, 32});
  const sim::Transfers read =
      check_against_host(compile_for_sim(finish(sum(x * x, {0})))).input_traffic[0].read;
  CHECK(read.sectors * 32 == read.bytes);
}

TEST_CASE("a staged load keeps its guard, and the number of rows may be a symbol") {
  Builder b({{0, 1000}});
  const Value image = b.input({kF32, {Expr::symbol(0, {0, 1000}), 64, 49}});
  const Value added = b.input({kF32, {image.size(0), 50, 64}});
  const Value x = pad(transpose(image, Ints{0, 2, 1}), 1, 1, 0, like(added, 3)) + added;
  const CompiledGraph compiled = compile_with_schedule(finish(softmax(x, Ints{2})), "staged");
  for (const int64_t batch : {0, 1, 5})
    check_against_host(compiled, random_inputs(compiled.graph, {&batch, 1}));
}

TEST_CASE("the backward pass of a norm stages a transposed gradient") {
  const auto [rows, length] = GENERATE(std::pair(4096, 64), std::pair(1203, 768));
  Builder b;
  const Value x = b.input({kF32, {rows, length}});
  const Value dy = transpose(b.input({kF32, {length, rows}}), Ints{1, 0});
  const Value product = pointwise(kAbs, x * dy);
  CompileOptions options{.target = {.multiprocessors = 2}};
  options.choose = [](const KernelForms& kernel, const Target& target, Numerics numerics) {
    return candidates(kernel, target, numerics).back();
  };
  const CompiledGraph compiled =
      value_of(try_compile_for_sim(finish(dy * sum(product, {1}), sum(product, {0})), options));
  CAPTURE(compiled.schedules);
  REQUIRE(compiled.uses("staged"));
  REQUIRE(compiled.uses("accumulators over the rows"));
  CHECK(check_against_host(compiled).input_traffic[1].read.bytes == 4 * rows * length);
}

TEST_CASE("a team scans a few columns in one read") {
  const DType dtype = GENERATE(kF32, kI32, kI64);
  const auto [length, columns] =
      GENERATE(std::pair(700, 64), std::pair(1025, 17), std::pair(129, 36));
  CAPTURE(dtype, length, columns);
  Builder b;
  const Value x = b.input({dtype, {length, columns}});
  const Graph graph = finish(scan(kAdd, pointwise(kAbs, x), 0));
  CompileOptions options;
  options.choose = [](const KernelForms& kernel, const Target& target, Numerics numerics) {
    return candidates(kernel, target, numerics).at(1);
  };
  for (const CompiledGraph& compiled :
       {compile_for_sim(graph), value_of(try_compile_for_sim(graph, options))}) {
    const SimulatedRun run = check_against_host(compiled);
    CHECK(run.input_traffic[0].read.bytes ==
          compiled.launches * length * columns * bytes_of(dtype));
  }
}

}  // namespace
}  // namespace kfuse::testing
