// Kernels that write over their operands, and the many small kernels of an optimizer's step.
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

bool writes_over_first_input(const Graph& graph) {
  const CompiledGraph compiled = compile_for_sim(graph, Target{.large_buffer_bytes = 0});
  return check_against_host(compiled).input_traffic[0].written.bytes > 0;
}

TEST_CASE("a result takes the place of an input that is read at its own index") {
  const auto [rows, length] = GENERATE(std::pair(5, 64), std::pair(5, 1021), std::pair(3, 70001));
  const bool is_donated = GENERATE(false, true);
  CAPTURE(rows, length, is_donated);
  Builder b;
  const Value x = b.input({kF32, {rows, length}}, std::nullopt,
                          is_donated ? std::nullopt : std::optional(0), is_donated);
  const Value g = b.input({kF32, {rows, length}});
  SECTION("pointwise") { CHECK(writes_over_first_input(finish(x * g - x))); }
  SECTION("after a reduction") {
    CHECK(writes_over_first_input(finish(pointwise(kTanh, x) * sum(g, {1}))));
  }
  SECTION("after a reduction of its own") {
    CHECK(writes_over_first_input(finish(softmax(x, Ints{1}))));
  }
}

TEST_CASE("an input stays whole if a kernel reads it elsewhere than it writes") {
  Builder b;
  const Value x = b.input({kF32, {64, 64}}, std::nullopt, 0, GENERATE(false, true));
  SECTION("transposed") {
    CHECK_FALSE(writes_over_first_input(finish(x + transpose(x, Ints{1, 0}))));
  }
  SECTION("broadcast") { CHECK_FALSE(writes_over_first_input(finish(x * slice(x, 0, 3, 1)))); }
}

TEST_CASE("an input that was not offered stays whole") {
  Builder b;
  CHECK_FALSE(writes_over_first_input(finish(-b.input({kF32, {64, 64}}))));
}

// Each of `count` weights of five sizes, and then each one's gradient.
std::vector<Value> weights_and_gradients(Builder& b, int count) {
  std::vector<Value> inputs;
  for (int k = 0; k < 2 * count; ++k) {
    const std::optional<int> alias = k < count ? std::optional(k) : std::nullopt;
    inputs.push_back(b.input({kF32, {4000 + 101 * (k % count % 5)}}, std::nullopt, alias));
  }
  return inputs;
}

TEST_CASE("the update of many tensors is one launch, and moves each once") {
  constexpr int kTensors = 100;
  Builder b;
  const std::vector<Value> inputs = weights_and_gradients(b, kTensors);
  std::vector<Value> results;
  results.reserve(kTensors);
  for (int k = 0; k < kTensors; ++k) results.push_back(inputs[k] - inputs[kTensors + k]);
  const CompiledGraph compiled = compile_for_sim(finish(results));
  CHECK(compiled.plan->steps.size() == 1);
  const SimulatedRun run = check_against_host(compiled);
  for (int k = 0; k < kTensors; ++k) {
    CHECK(run.input_traffic[k].read.bytes == run.outputs[k].bytes.size());
    CHECK(run.input_traffic[k].written.bytes == run.outputs[k].bytes.size());
  }
}

TEST_CASE("clipping by the norm of many tensors is a few launches") {
  const int count = GENERATE(12, 48);
  Builder b;
  const std::vector<Value> inputs = weights_and_gradients(b, count);
  Value total = b.fill(Scalar::from_real(kF32, 0));
  for (int k = 0; k < count; ++k) total = total + sum(inputs[count + k] * inputs[count + k], {0});
  std::vector<Value> results;
  results.reserve(count);
  for (int k = 0; k < count; ++k) {
    results.push_back(inputs[k] - inputs[count + k] * pointwise(kRsqrt, total));
  }
  const CompiledGraph compiled = compile_for_sim(finish(results));
  CHECK(compiled.plan->steps.size() <= 6);
  check_against_host(compiled);
}

}  // namespace
}  // namespace kfuse::testing
