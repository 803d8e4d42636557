#include "compiler/fusion/lineup.h"

#include <algorithm>

namespace kfuse {
namespace {

// This keeps a try at joining from taking longer than a constant.
constexpr int kFarthest = 128;

}  // namespace

Lineup::Lineup(const Graph& graph, std::span<const TimedStep> all, int64_t budget)
    : meter_(graph, all), budget_(budget), hosts_(graph.size()), positions_(graph.size()) {}

void Lineup::append(TimedStep step) {
  hosts_[step.name] = step.name;
  positions_[step.name] = static_cast<int>(steps_.size());
  held_before_.push_back(meter_.held());
  meter_.add(step);
  steps_.push_back(std::move(step));
}

// Each is at its position less `first`. The first step counts as after, and the last as before.
std::optional<std::vector<Lineup::Side>> Lineup::find_sides(int first) const {
  const int last = static_cast<int>(steps_.size()) - 1;
  std::vector<Side> sides(last - first + 1);
  sides.front() = Side::kAfter;
  const auto is_after = [&](NodeId need) {
    return position(need) >= first && sides[position(need) - first] == Side::kAfter;
  };
  for (int k = first + 1; k <= last; ++k) {
    if (!std::ranges::any_of(steps_[k].needs, is_after)) continue;
    if (k == last || steps_[k].timing == ExternalCall::Timing::kStarts) return std::nullopt;
    sides[k - first] = Side::kAfter;
  }
  sides.back() = Side::kBefore;
  for (int k = last; k > first; --k) {
    const ExternalCall::Timing timing = steps_[k].timing;
    Side& side = sides[k - first];
    if (timing == ExternalCall::Timing::kStarts) side = Side::kBefore;
    if (side != Side::kBefore) continue;
    if (timing == ExternalCall::Timing::kWaits) return std::nullopt;
    for (const NodeId need : steps_[k].needs) {
      if (position(need) > first) sides[position(need) - first] = Side::kBefore;
    }
  }
  return sides;
}

std::vector<int> Lineup::arrange(int first, std::span<const Side> sides, Side of_others) const {
  std::vector<int> order;
  for (const Side side : {Side::kBefore, Side::kAfter}) {
    for (int k = 1; k + 1 < std::ssize(sides); ++k) {
      if ((sides[k] == Side::kEither ? of_others : sides[k]) == side) order.push_back(first + k);
    }
    if (side == Side::kBefore) order.push_back(first);
  }
  return order;
}

MemoryMeter::Replay Lineup::replay(std::span<const int> order, int first,
                                   const TimedStep& both) const {
  std::vector<const TimedStep*> window;
  window.reserve(order.size());
  for (const int k : order) window.push_back(k == first ? &both : &steps_[k]);
  return meter_.replay(window, held_before_[first]);
}

bool Lineup::join_last_to(NodeId name) {
  const int first = position(name);
  if (std::ssize(steps_) - first > kFarthest) return false;
  const std::optional<std::vector<Side>> sides = find_sides(first);
  if (!sides) return false;
  TimedStep both = steps_[first];
  const TimedStep& last = steps_.back();
  both.needs.insert(both.needs.end(), last.needs.begin(), last.needs.end());
  both.buffers.insert(both.buffers.end(), last.buffers.begin(), last.buffers.end());

  // Staying near the end leaves the step within reach of more.
  const bool passes_a_wait =
      std::ranges::count(std::span(steps_).subspan(first), ExternalCall::Timing::kWaits,
                         &TimedStep::timing) > 0;
  for (const Side of_others : {Side::kBefore, Side::kAfter}) {
    if (passes_a_wait && of_others == Side::kBefore) continue;
    const std::vector<int> order = arrange(first, *sides, of_others);
    const MemoryMeter::Replay outcome = replay(order, first, both);
    if (outcome.peak > budget_) continue;
    hosts_[last.name] = name;
    steps_[first] = std::move(both);
    std::vector<TimedStep> window;
    window.reserve(order.size());
    for (const int k : order) window.push_back(std::move(steps_[k]));
    steps_.pop_back();
    held_before_.pop_back();
    for (int k = 0; k < std::ssize(window); ++k) {
      positions_[window[k].name] = first + k;
      held_before_[first + k] = outcome.held_before[k];
      steps_[first + k] = std::move(window[k]);
    }
    return true;
  }
  return false;
}

std::vector<NodeId> Lineup::names() const {
  std::vector<NodeId> names(steps_.size());
  std::ranges::transform(steps_, names.begin(), &TimedStep::name);
  return names;
}

}  // namespace kfuse
