// The order of steps, and the memory that a program holds.
#include "tests/compiler/programs.h"

namespace kfuse::testing {
namespace {

constexpr int64_t kActivationBytes = 16 << 20;
constexpr int kLayerCount = 12;

Type activation() { return {kF32, {4096, 1024}}; }

int64_t activations_at_peak(const Graph& graph) {
  const Program program = compiled(graph);
  int64_t bytes = 0;
  for (const NodeId id : program.peak.buffers) bytes += estimate(program.bytes_in(id));
  return bytes / kActivationBytes;
}

Value weight_gradient(Value gradient, Value x) {
  return external({.op = "weight gradient"}, {gradient, x}, {8});
}

TEST_CASE("buffers are reused once they are dead, and external results are released") {
  Builder b;
  Value x = b.input({kF32, {1024}});
  for (int layer = 0; layer < 10; ++layer) x = external(pointwise(kTanh, x));
  const Program program = compiled(finish(x));
  CHECK(program.workspace_bytes == 4096);
  CHECK(std::ranges::count(program.steps, 1, [](const Step& s) { return s.releases.size(); }) == 9);
}

TEST_CASE("a weight's gradient is not left to the end of a backward pass") {
  Builder b;
  std::vector<Value> gradients = {b.input(activation())};
  for (int layer = 0; layer < kLayerCount; ++layer) gradients.push_back(external(gradients.back()));
  std::vector<Value> results;
  results.reserve(gradients.size());
  for (const Value gradient : gradients) results.push_back(weight_gradient(gradient, gradients[0]));
  CHECK(activations_at_peak(finish(results)) == 2);
}

TEST_CASE("a checkpoint is computed again no sooner than it is needed") {
  Builder b;
  std::vector<Value> values(kLayerCount + 1, b.input(activation()));
  for (Value& saved : values) saved = b.input(activation());
  Value gradient = values.back();
  values.pop_back();
  for (Value& saved : values) saved = external(external(pointwise(kTanh, saved)));
  for (const Value again : values) {
    gradient = external({.op = "gradient"}, {gradient, again}, activation().shape);
  }
  CHECK(activations_at_peak(finish(gradient)) <= 3);
}

TEST_CASE("groups do not share a launch if their results would then wait") {
  Builder b;
  const std::array inputs = {b.input(activation()), b.input(activation()), b.input(activation())};
  std::vector<Value> results;
  results.reserve(inputs.size());
  for (const Value x : inputs) results.push_back(weight_gradient(-x, x));
  const Graph graph = finish(results);
  CHECK(steps_of(graph) == "KEKEKE");
  CHECK(activations_at_peak(graph) == 1);
}

TEST_CASE("an input is freed by its last reader, and an output is acquired by its writer") {
  Builder b;
  const Value saved = b.input(activation(), std::nullopt, std::nullopt, true);
  const Program program = compiled(finish(-external(external(saved))));
  REQUIRE(program.steps.size() == 3);
  CHECK(program.steps[0].frees == std::vector{saved.id()});
  CHECK(program.steps[0].acquires.empty());
  CHECK(program.steps[2].acquires == std::vector{program.graph.outputs[0].node});
  CHECK(program.lasting_workspace_bytes == 0);
}

TEST_CASE("collectives keep their order, start early and are awaited late") {
  using Timing = ExternalCall::Timing;
  Builder b;
  const Value x = b.input(activation());
  const Value shard = b.input(activation());
  const auto gathered = [&](const std::string& name) {
    const Value started =
        external({.op = "start " + name, .has_effects = true, .timing = Timing::kStarts}, {shard},
                 x.shape());
    return [=] {
      return external({.op = "await " + name, .has_effects = true, .timing = Timing::kWaits},
                      {started}, x.shape());
    };
  };
  const Value hidden = external(external(x, false, "a"), false, "b");
  const auto await_first = gathered("first");
  const auto await_second = gathered("second");
  const Value first = await_first();
  const Value second = await_second();
  const Value y = external({.op = "c"}, {first, hidden}, x.shape());
  CHECK(calls_of(compiled(finish(external({.op = "d"}, {second, y}, x.shape())))) ==
        std::vector<std::string>{"start first", "start second", "a", "b", "await first", "c",
                                 "await second", "d"});
}

}  // namespace
}  // namespace kfuse::testing
