// What the planner and the schedules decide by the cost model.
#include "tests/compiler/programs.h"

namespace kfuse::testing {
namespace {

TEST_CASE("a launch takes as long as its slowest resource") {
  const Target target;
  const Work full{.sectors = 1e6,
                  .memory_bytes = 32e6,
                  .instructions = 1e7,
                  .round_trips = 5e3,
                  .blocks = 1e4,
                  .threads = 128,
                  .registers = 32};
  const double ns = busy_ns(full, target);
  CHECK(ns == Approx(memory_ns(full.memory_bytes, target)));
  CHECK(estimate_launch(full, target).ns == Approx(ns + target.launch_ns));
  const auto changed = [&](double Work::* count, double factor) {
    Work work = full;
    work.*count *= factor;
    return busy_ns(work, target) / ns;
  };
  CHECK(changed(&Work::instructions, 2) == 1);
  CHECK(changed(&Work::instructions, 100) > 2);
  CHECK(changed(&Work::sectors, 8) > 2);
  CHECK(changed(&Work::round_trips, 4) > 1.2);
  CHECK(changed(&Work::round_trips, 20) > 2);
  CHECK(changed(&Work::blocks, 1e-3) > 2);

  Work hungry = full;
  hungry.registers = 128;
  CHECK(estimate_launch(hungry, target).waves == Approx(4 * estimate_launch(full, target).waves));
}

std::string refusals_of(const Graph& graph) {
  StageTimes times;
  Trace trace;
  value_of(compile(graph, {}, times, &trace));
  std::string reasons;
  for (const Refusal& refusal : trace.fusion.refusals) reasons += refusal.reason;
  return reasons;
}

TEST_CASE("a merge that would lose time is refused") {
  const auto [side, steps] = GENERATE(std::pair(256, "K"), std::pair(8192, "KK"));
  Builder b;
  SECTION("a transposed store would touch a sector for each element") {
    const Value x = widen(b.input({kBF16, {side, side}}));
    const Graph graph = finish(transpose(cast(softmax(x, Ints{1}), kBF16), Ints{1, 0}),
                               cast(softmax(x, Ints{1}), kBF16));
    CHECK(steps_of(graph) == steps);
    CHECK((refusals_of(graph).find("an estimated") != std::string::npos) == (side > 256));
  }
  SECTION("costly work would run in the two blocks of a scan") {
    Value y = scan(kAdd, b.input({kF32, {2, side * side / 256}}), 1);
    for (const Primitive primitive : {kSin, kErf, kTanh, kCos}) y = pointwise(primitive, y);
    CHECK(steps_of(finish(y)) == steps);
  }
}

TEST_CASE("merges are ranked again as they happen") {
  // `y` can join one of two reductions. It shares most with the rows' only once those are one
  // group.
  Builder b;
  const Value p = b.input({kF32, {64, 32, 16}});
  const Value q = b.input({kF32, {64, 32, 16}});
  const Value both = b.input({kF64, {64, 32, 16}});
  const Value other = b.input({kF32, {64, 32, 16}});
  const Value wide = cast(both, kF32);
  const Value y = p * q * other;
  const Value across = sum(other * other, {1, 2});
  const Graph graph = finish(across, y, sum(p * wide, {2}), sum(q * wide, {2}));
  StageTimes times;
  Trace trace;
  value_of(compile(graph, {}, times, &trace));
  std::vector<size_t> stored;
  for (const auto& step : trace.fusion.steps) {
    for (const auto& instruction : std::get<Recipe>(step)) {
      if (const auto* end = std::get_if<recipe::Return>(&instruction))
        stored.push_back(end->stored.size());
    }
  }
  std::ranges::sort(stored);
  CHECK(stored == std::vector<size_t>{1, 3});
}

}  // namespace
}  // namespace kfuse::testing
