// An order of steps that grows at its end, and in which steps can join within a budget of memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/fusion/timeline.h"

namespace kfuse {

class Lineup {
 public:
  // `all` are the steps that will be appended, in that order.
  Lineup(const Graph& graph, std::span<const TimedStep> all, int64_t budget);

  void append(TimedStep step);

  // Makes the last step a part of the one with this name, and moves the steps between them before
  // or after both. It declines if one needs the other, if they lie far apart, if more than the
  // budget would be held, or if a collective would start later or be awaited sooner.
  bool join_last_to(NodeId name);

  int position(NodeId name) const { return positions_[hosts_[name]]; }
  std::vector<NodeId> names() const;

 private:
  // Where a step that lies between the two must go.
  enum class Side : uint8_t { kEither, kBefore, kAfter };

  std::optional<std::vector<Side>> find_sides(int first) const;
  // The positions from `first` on in their new order, where `first` stands for both steps.
  std::vector<int> arrange(int first, std::span<const Side> sides, Side of_others) const;
  MemoryMeter::Replay replay(std::span<const int> order, int first, const TimedStep& both) const;

  MemoryMeter meter_;
  const int64_t budget_;
  std::vector<TimedStep> steps_;
  std::vector<int64_t> held_before_;  // Each step.
  // Both by name: the step that one is a part of, or itself; and where such a step stands.
  std::vector<NodeId> hosts_;
  std::vector<int> positions_;
};

}  // namespace kfuse
