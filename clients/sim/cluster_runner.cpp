#include "clients/sim/cluster_runner.h"

#include <algorithm>
#include <numeric>

#include "support/status.h"

namespace kfuse::sim {

ClusterRunner::ClusterRunner(LaunchState& launch, std::mt19937_64* random)
    : launch_(launch),
      random_(random),
      block_order_(launch.kernel.cluster_size),
      warp_order_(launch.warp_count) {
  std::iota(block_order_.begin(), block_order_.end(), 0);
  std::iota(warp_order_.begin(), warp_order_.end(), 0);
  launch.blocks.resize(block_order_.size());
  for (const uint32_t rank : block_order_) {
    Block& block = launch.blocks[rank];
    block.rank = rank;
    block.warps.reserve(launch.warp_count);
    for (const uint32_t warp : warp_order_) block.warps.emplace_back(launch, block, warp);
  }
}

void ClusterRunner::run(uint64_t index) {
  launch_.shared.start_cluster();
  launch_.cluster_barriers = 0;
  for (Block& block : launch_.blocks) {
    block.number = index * launch_.blocks.size() + block.rank;
    block.index = position_in(launch_.shape.grid, block.number);
    block.last_visit.reset();
    for (Warp& warp : block.warps) warp.restart();
  }
  do {
    if (random_ != nullptr) std::ranges::shuffle(block_order_, *random_);
    for (const uint32_t rank : block_order_) {
      run_block(launch_.blocks[rank]);
      if (!launch_.status.ok()) return;
    }
  } while (pass_cluster_barrier());
}

// Runs a block until each of its threads has exited or waits for the cluster barrier.
void ClusterRunner::run_block(Block& block) {
  do {
    if (random_ != nullptr) std::ranges::shuffle(warp_order_, *random_);
    for (const uint32_t warp : warp_order_) {
      block.warps[warp].run();
      if (!launch_.status.ok()) return;
    }
  } while (pass_block_barrier(block));
}

// Once no thread of the block can run: whether they passed a barrier of their own.
bool ClusterRunner::pass_block_barrier(Block& block) {
  const std::optional<uint32_t> barrier = find_barrier(block);
  if (!barrier || !check_all_reach(block, *barrier)) return false;
  if (launch_.kernel.code[*barrier].flow == Flow::kClusterWait) return false;
  launch_.shared.block_barrier(block.rank);
  block.votes = std::exchange(block.arriving_votes, 0);
  for (Warp& warp : block.warps) warp.release_waiting();
  return true;
}

// Once no thread of the cluster can run: whether they passed its barrier.
bool ClusterRunner::pass_cluster_barrier() {
  std::optional<uint32_t> wait;
  for (Block& block : launch_.blocks) {
    if (const std::optional<uint32_t> found = find_barrier(block)) wait = found;
  }
  if (wait && !check_all_arrived(launch_.kernel.code[*wait])) return false;
  const auto outlives_visits = [&](const Block& block) { return check_outlives_visits(block); };
  if (!std::ranges::all_of(launch_.blocks, outlives_visits) || !wait) return false;
  launch_.shared.cluster_barrier();
  ++launch_.cluster_barriers;
  for (Block& block : launch_.blocks) {
    for (Warp& warp : block.warps) warp.pass_cluster_barrier();
  }
  return true;
}

// The first barrier that a thread waits at. None if all have exited, or a warp is stuck.
std::optional<uint32_t> ClusterRunner::find_barrier(Block& block) {
  std::optional<uint32_t> barrier;
  for (Warp& warp : block.warps) {
    for (const Path& path : warp.waiting()) {
      const Instruction& instruction = launch_.kernel.code[path.pc];
      if (instruction.flow != Flow::kBlockBarrier && instruction.flow != Flow::kClusterWait) {
        warp.fail(instruction, first_lane(path.lanes),
                  failed_precondition("waits for lanes of its mask that never arrive; only lanes "
                                      "{:#010x} reach this instruction",
                                      path.lanes));
        return std::nullopt;
      }
      barrier = barrier.value_or(path.pc);
    }
  }
  return barrier;
}

// A thread that has arrived at the cluster barrier may exit and not wait for it.
bool ClusterRunner::check_all_reach(Block& block, uint32_t barrier) {
  const Instruction& instruction = launch_.kernel.code[barrier];
  for (Warp& warp : block.warps) {
    Mask absent =
        instruction.flow == Flow::kClusterWait ? warp.live_lanes() : warp.existing_lanes();
    for (const Path& path : warp.waiting()) {
      if (path.pc == barrier) absent &= ~path.lanes;
    }
    if (absent == 0) continue;
    const int lane = first_lane(absent);
    warp.fail(instruction, lane,
              failed_precondition(
                  "does not reach the barrier that other threads wait at: it {}",
                  warp.live_lanes() & lane_bit(lane) ? "waits at another" : "has exited"));
    return false;
  }
  return true;
}

bool ClusterRunner::check_all_arrived(const Instruction& wait) {
  for (Block& block : launch_.blocks) {
    for (Warp& warp : block.warps) {
      const Mask absent = warp.existing_lanes() & ~warp.arrived_lanes();
      if (absent == 0) continue;
      warp.fail(wait, first_lane(absent),
                failed_precondition(
                    "exits without arriving at the cluster barrier that other threads wait for"));
      return false;
    }
  }
  return true;
}

bool ClusterRunner::check_outlives_visits(const Block& block) {
  const std::optional<Block::Visit>& visit = block.last_visit;
  if (!visit || visit->barriers <= launch_.cluster_barriers ||
      std::ranges::any_of(block.warps, &Warp::live_lanes)) {
    return true;
  }
  visit->warp->fail(
      *visit->instruction, visit->lane,
      failed_precondition("uses the shared memory of block {}, which may have exited: "
                          "no cluster barrier puts the access before its exit",
                          to_string(block.index)));
  return false;
}

}  // namespace kfuse::sim
