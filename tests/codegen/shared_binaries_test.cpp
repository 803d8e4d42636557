// Launches that differ only in constants share a kernel.
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

// Each layer needs all of the one before, so none shares a launch with another.
CompiledGraph compile_layers(int count, absl::FunctionRef<Value(Value, int)> layer) {
  Builder b;
  Value x = b.input({kF32, {64, 64}});
  std::vector<Value> results;
  for (int k = 0; k < count; ++k) {
    const Value y = layer(x, k);
    results.push_back(y);
    x = transpose(y, Ints{1, 0});
  }
  return compile_for_sim(finish(results));
}

TEST_CASE("layers that differ in a factor share a kernel, and each gets its own") {
  constexpr std::array kFactors = {0.5, -3.0, 1e-40, 0.1, -0.0, 7.25};
  const CompiledGraph compiled = compile_layers(kFactors.size(), [&](Value x, int k) {
    return softmax(x * like(x, kFactors[k]) + x, Ints{1});
  });
  CHECK(compiled.launches == std::ssize(kFactors));
  CHECK(compiled.plan->kernels.size() < kFactors.size());
  CHECK(compiled.mentions("__uint_as_float(constant0)"));
  check_against_host(compiled);
}

TEST_CASE("norms of different sizes share their kernels") {
  Builder b;
  const std::array images = {b.input({kBF16, {9000, 128}}), b.input({kBF16, {7000, 256}}),
                             b.input({kBF16, {5000, 512}})};
  std::vector<Value> results;
  for (const Value x : images) {
    const Moments of_columns = moments(widen(x), Ints{0});
    results.push_back(
        cast(of_columns.centred * pointwise(kRsqrt, of_columns.sum_of_squares), kBF16));
  }
  const CompiledGraph compiled = compile_with_schedule(finish(results), "and combined by");
  CHECK(compiled.launches == 9);
  CHECK(compiled.plan->kernels.size() < 6);
  check_against_host(compiled);
}

TEST_CASE("a kernel takes no more than a few constants, and never a divisor") {
  const CompiledGraph polynomials = compile_layers(3, [](Value x, int k) {
    Value y = x;
    for (int term = 0; term < 20; ++term) y = y * like(x, 0.5 + 0.01 * (20 * k + term)) + x;
    return softmax(y, Ints{1});
  });
  CHECK(polynomials.plan->kernels.size() == 3);
  CHECK(!polynomials.mentions("constant0"));
  check_against_host(polynomials);

  const CompiledGraph periods = compile_layers(3, [](Value x, int k) {
    const Expr column = mod(Expr::variable(1, 64), 5 + 2 * k);
    return softmax(view(x, x.shape(), {Expr::variable(0, 64), column}), Ints{1});
  });
  CHECK(periods.plan->kernels.size() == 3);
  check_against_host(periods);
}

}  // namespace
}  // namespace kfuse::testing
