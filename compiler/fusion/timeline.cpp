#include "compiler/fusion/timeline.h"

#include <algorithm>
#include <numeric>

#include "compiler/cost/values.h"

namespace kfuse {
namespace {

using Timing = ExternalCall::Timing;

// Emits each goal after what it needs, and on the way any step that frees more than it takes.
class DemandOrder {
 public:
  DemandOrder(const Graph& graph, std::span<const TimedStep> steps)
      : graph_(graph),
        steps_(steps),
        needs_(steps.size()),
        users_(steps.size()),
        depths_(steps.size()) {
    std::vector<int> positions(graph.size());
    for (int k = 0; k < std::ssize(steps); ++k) {
      positions[steps[k].name] = k;
      for (const NodeId need : steps[k].needs) {
        needs_[k].push_back(positions[need]);
        users_[positions[need]].push_back(k);
        depths_[k] = std::max(depths_[k], depths_[positions[need]] + 1);
      }
      // The longest chain goes first, so that the results of the others wait least.
      std::ranges::stable_sort(needs_[k], {},
                               [&](int x) { return std::pair(waits(x), -depths_[x]); });
      for (const NodeId buffer : steps[k].buffers) readers_[buffer].push_back(k);
    }
  }

  // A backward pass then takes one layer after another: its weights' gradients come as soon as its
  // own, and what a checkpoint computes again comes no sooner than they need it.
  std::vector<int> goals_by_depth() const {
    std::vector<int> goals;
    for (int k = 0; k < std::ssize(steps_); ++k) {
      if (users_[k].empty()) goals.push_back(k);
    }
    std::ranges::stable_sort(goals, {}, [&](int x) { return std::pair(waits(x), depths_[x]); });
    return goals;
  }

  // With `defers`, a goal that takes more than it frees comes after all others.
  std::vector<int> order(std::span<const int> goals, bool defers) const {
    Walk walk{MemoryMeter(graph_, steps_), std::vector<int>(steps_.size())};
    for (size_t k = 0; k < steps_.size(); ++k) walk.missing[k] = static_cast<int>(needs_[k].size());
    for (int k = 0; k < std::ssize(steps_); ++k) {
      if (steps_[k].timing == Timing::kStarts && walk.missing[k] == 0) emit(k, walk);
    }
    for (const int goal : goals) {
      meet_needs(goal, walk);
      if (!defers || walk.meter.shared_growth(steps_[goal]) <= 0) emit(goal, walk);
    }
    for (const int goal : goals) emit(goal, walk);
    return std::move(walk.order);
  }

 private:
  static constexpr int kEmitted = -1;

  struct Walk {
    MemoryMeter meter;
    std::vector<int> missing;  // How many of its needs a step still lacks, or kEmitted.
    std::vector<int> order;
  };

  bool waits(int step) const { return steps_[step].timing == Timing::kWaits; }

  void meet_needs(int goal, Walk& walk) const {
    std::vector<std::pair<int, size_t>> stack = {{goal, 0}};  // A step, and its next need.
    while (!stack.empty()) {
      const auto [step, next] = stack.back();
      if (walk.missing[step] > 0) {
        ++stack.back().second;
        stack.emplace_back(needs_[step][next], 0);
        continue;
      }
      stack.pop_back();
      if (step != goal) emit(step, walk);
    }
  }

  void emit(int first, Walk& walk) const {
    const auto is_urgent = [&](int step) {
      return steps_[step].timing == Timing::kStarts ||
             (!waits(step) && walk.meter.growth(steps_[step]) < 0);
    };
    for (std::vector<int> pending = {first}; !pending.empty();) {
      const int step = pending.back();
      pending.pop_back();
      if (walk.missing[step] != 0 || (step != first && !is_urgent(step))) continue;
      walk.missing[step] = kEmitted;
      walk.order.push_back(step);
      walk.meter.add(steps_[step]);
      for (const NodeId buffer : steps_[step].buffers) {
        if (walk.meter.uses_left(buffer) != 1) continue;
        const std::vector<int>& readers = readers_.at(buffer);
        pending.insert(pending.end(), readers.begin(), readers.end());
      }
      for (const int user : users_[step]) {
        if (--walk.missing[user] == 0) pending.push_back(user);
      }
    }
  }

  const Graph& graph_;
  std::span<const TimedStep> steps_;
  // Steps are named by their positions.
  std::vector<std::vector<int>> needs_;
  std::vector<std::vector<int>> users_;
  std::vector<int> depths_;
  absl::flat_hash_map<NodeId, std::vector<int>> readers_;  // By buffer, with its writer.
};

int64_t peak_in_order(const Graph& graph, std::span<const TimedStep> steps,
                      std::span<const int> order) {
  MemoryMeter meter(graph, steps);
  int64_t peak = 0;
  for (const int step : order) peak = std::max(peak, meter.add(steps[step]));
  return peak;
}

std::vector<int> as_they_stand(std::span<const TimedStep> steps) {
  std::vector<int> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

MemoryMeter::MemoryMeter(const Graph& graph, std::span<const TimedStep> steps)
    : buffers_(graph.size()) {
  // So that no sum overflows.
  constexpr int64_t kLargest = int64_t{1} << 40;
  for (const TimedStep& step : steps) {
    for (const NodeId id : step.buffers) {
      Buffer& buffer = buffers_[id];
      buffer.uses_left = ++buffer.uses;
      if (buffer.uses > 1) continue;
      buffer.is_given = graph[id].is<op::Input, op::Constant>();
      buffer.may_be_overwritten = may_be_overwritten(graph, id);
      buffer.dtype = graph[id].type.dtype;
      if (!buffer.is_given || buffer.may_be_overwritten) {
        buffer.bytes = std::min(typical_bytes(graph[id].type), kLargest);
      }
      if (buffer.is_given) held_ += buffer.bytes;
    }
  }
  for (const Output& output : graph.outputs) buffers_[output.node].is_freed = false;
  for (const auto& [output, input] : find_aliased_outputs(graph)) {
    if (!graph[output].is<op::Result>()) buffers_[output].bytes = 0;
  }
}

// A kernel is taken to put each new buffer in the place of a dying one of its size.
template <typename State>
int64_t MemoryMeter::run(const TimedStep& step, int64_t& held, const State& state) {
  absl::InlinedVector<std::pair<int64_t, DType>, 4> born;
  absl::InlinedVector<std::pair<int64_t, DType>, 4> vacated;
  int64_t freed = 0;
  for (const NodeId id : step.buffers) {
    Buffer& buffer = state(id);
    const bool is_new = buffer.is_unborn();
    const bool dies = --buffer.uses_left == 0 && buffer.is_freed;
    if (is_new) held += buffer.bytes;
    if (dies) freed += buffer.bytes;
    if (!step.is_kernel || buffer.bytes == 0) continue;
    if (is_new) born.emplace_back(buffer.bytes, buffer.dtype);
    if (dies && !is_new && buffer.may_be_overwritten)
      vacated.emplace_back(buffer.bytes, buffer.dtype);
  }
  std::ranges::sort(born);
  std::ranges::sort(vacated);
  absl::InlinedVector<std::pair<int64_t, DType>, 4> in_place;
  std::ranges::set_intersection(born, vacated, std::back_inserter(in_place));
  int64_t most = held;
  for (const auto& [bytes, dtype] : in_place) most -= bytes;
  held -= freed;
  return most;
}

int64_t MemoryMeter::add(const TimedStep& step) {
  return run(step, held_, [&](NodeId id) -> Buffer& { return buffers_[id]; });
}

int64_t MemoryMeter::growth(const TimedStep& step) const {
  int64_t bytes = 0;
  for (const NodeId id : step.buffers) {
    const Buffer& buffer = buffers_[id];
    if (buffer.is_unborn()) bytes += buffer.bytes;
    if (buffer.uses_left == 1 && buffer.is_freed) bytes -= buffer.bytes;
  }
  return bytes;
}

int64_t MemoryMeter::shared_growth(const TimedStep& step) const {
  int64_t bytes = 0;
  for (const NodeId id : step.buffers) {
    const Buffer& buffer = buffers_[id];
    if (buffer.is_unborn()) bytes += buffer.bytes;
    if (buffer.is_freed) bytes -= buffer.bytes / std::max(buffer.uses_left, 1);
  }
  return bytes;
}

MemoryMeter::Replay MemoryMeter::replay(std::span<const TimedStep* const> window,
                                        int64_t held) const {
  absl::flat_hash_map<NodeId, Buffer> rewound;
  for (const TimedStep* step : window) {
    for (const NodeId id : step->buffers)
      ++rewound.try_emplace(id, buffers_[id]).first->second.uses_left;
  }
  Replay result;
  for (const TimedStep* step : window) {
    result.held_before.push_back(held);
    result.peak =
        std::max(result.peak, run(*step, held, [&](NodeId id) -> Buffer& { return rewound[id]; }));
  }
  return result;
}

int64_t peak_of(const Graph& graph, std::span<const TimedStep> steps) {
  return peak_in_order(graph, steps, as_they_stand(steps));
}

std::vector<TimedStep> order_for_memory(const Graph& graph, std::vector<TimedStep> steps,
                                        int64_t worthwhile) {
  const bool communicates = std::ranges::count(steps, Timing::kStarts, &TimedStep::timing) > 0;
  std::vector<int> best = as_they_stand(steps);
  int64_t least = communicates ? INT64_MAX : peak_in_order(graph, steps, best) - worthwhile;
  if (least <= 0) return steps;
  const DemandOrder demand(graph, steps);
  const std::vector<int> goals = demand.goals_by_depth();
  std::vector<std::vector<int>> orders = {demand.order(goals, false), demand.order(goals, true)};
  if (!communicates) orders.push_back(demand.order(best, false));
  for (std::vector<int>& order : orders) {
    if (const int64_t peak = peak_in_order(graph, steps, order); peak < least) {
      least = peak;
      best = std::move(order);
    }
  }
  std::vector<TimedStep> ordered;
  ordered.reserve(steps.size());
  for (const int step : best) ordered.push_back(std::move(steps[step]));
  return ordered;
}

}  // namespace kfuse
