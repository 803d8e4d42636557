// Which of a block's accesses the cluster barrier orders.
//
// An arrival passes on what a fence has released before it: the thread's own earlier accesses, and
// those that a block barrier has put before the fence. An arrival that is not `.relaxed` begins
// with such a fence.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kfuse::sim {

class Releases {
 public:
  // Advances at each barrier and each fence.
  using Time = uint64_t;

  void restart(uint32_t thread_count) {
    threads_.assign(thread_count, {});
    for_block_ = 0;
  }

  void access(uint32_t thread) { threads_[thread].has_unreleased = true; }

  void fence(uint32_t thread, Time now, Time last_block_barrier) {
    threads_[thread].has_unreleased = false;
    threads_[thread].last_fence = now;
    threads_[thread].barrier_before_fence = last_block_barrier;
  }

  void arrive(uint32_t thread) {
    Thread& state = threads_[thread];
    state.passed_on = state.has_unreleased ? state.last_fence : kForever;
    for_block_ = std::max(for_block_, state.barrier_before_fence);
  }

  // Once all have arrived: the barrier orders what `thread` did before this time and its arrival.
  Time until(uint32_t thread) const { return std::max(for_block_, threads_[thread].passed_on); }

  // The same for every thread of the block.
  Time until_for_all() const {
    Time time = kForever;
    for (const Thread& state : threads_) time = std::min(time, state.passed_on);
    return std::max(for_block_, time);
  }

 private:
  static constexpr Time kForever = UINT64_MAX;

  struct Thread {
    bool has_unreleased = false;
    Time last_fence = 0;
    Time barrier_before_fence = 0;
    Time passed_on = kForever;
  };

  std::vector<Thread> threads_;
  Time for_block_ = 0;
};

}  // namespace kfuse::sim
