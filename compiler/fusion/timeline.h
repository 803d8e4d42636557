// The memory that steps hold as they run in some order, and an order in which that is little. Sizes
// are typical ones, and affect memory and speed, never results.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace kfuse {

// A group, a horizontal fusion of groups, or an external step.
struct TimedStep {
  NodeId name;
  // The names of the steps that must run before it.
  std::vector<NodeId> needs;
  // The buffers that the step reads or writes, without repeats.
  std::vector<NodeId> buffers;
  bool is_kernel = false;
  ExternalCall::Timing timing = ExternalCall::Timing::kAny;
};

// Follows the memory that is held as steps are added. A buffer is held from its first use, or from
// the start if it is a donated input, to its last use, or to the end if it is an output.
class MemoryMeter {
 public:
  MemoryMeter(const Graph& graph, std::span<const TimedStep> steps);

  // Returns the most that is held during the step.
  int64_t add(const TimedStep& step);

  int64_t held() const { return held_; }
  // By how much `step` would raise that, if it were added now.
  int64_t growth(const TimedStep& step) const;
  // The same, if it freed its share of each buffer that several steps have yet to use.
  int64_t shared_growth(const TimedStep& step) const;
  int uses_left(NodeId buffer) const { return buffers_[buffer].uses_left; }

  // What would have been held, had the steps that were added last run as `window` does.
  struct Replay {
    int64_t peak = 0;
    std::vector<int64_t> held_before;  // Each step.
  };
  // `held` is what was held before them. A step of the window may stand for several, and then
  // repeats the buffers that they share.
  Replay replay(std::span<const TimedStep* const> window, int64_t held) const;

 private:
  struct Buffer {
    int64_t bytes = 0;
    int uses = 0;
    int uses_left = 0;
    bool is_given = false;
    bool is_freed = true;
    bool may_be_overwritten = false;
    DType dtype = DType::kBool;

    bool is_unborn() const { return !is_given && uses_left == uses; }
  };

  // Runs the step on `state`, which gives each of its buffers. Returns the most that is held.
  template <typename State>
  static int64_t run(const TimedStep& step, int64_t& held, const State& state);

  std::vector<Buffer> buffers_;  // By NodeId.
  int64_t held_ = 0;
};

// The most that is held.
int64_t peak_of(const Graph& graph, std::span<const TimedStep> steps);

// `steps` stand in an order in which they can run. Gives the one of a few such orders that holds
// least, and theirs unless another is better by `worthwhile` bytes. Collectives start as soon as
// they can, and are awaited only when something needs them. It takes O(n log n) time.
std::vector<TimedStep> order_for_memory(const Graph& graph, std::vector<TimedStep> steps,
                                        int64_t worthwhile);

}  // namespace kfuse
