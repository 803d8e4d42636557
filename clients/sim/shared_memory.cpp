#include "clients/sim/shared_memory.h"

#include <algorithm>

namespace kfuse::sim {
namespace {

constexpr uint32_t kBankCount = 32;
constexpr uint32_t kBankBytes = 4;

// A bank serves one word in each pass, to all the lanes that want it. Wider accesses are aligned,
// so they collide in all of their banks or in none, and the first word of each tells which.
uint32_t count_passes(const Lanes& offsets, Mask lanes) {
  std::array<uint64_t, kWarpSize> words;
  auto* end = words.begin();
  std::array<uint8_t, kBankCount> passes{};
  for (const int lane : EachLane(lanes)) {
    const uint64_t word = offsets[lane] / kBankBytes;
    uint8_t& bank_passes = passes[word % kBankCount];
    if (bank_passes > 0 && std::find(words.begin(), end, word) != end) continue;
    *end++ = word;
    ++bank_passes;
  }
  return std::ranges::max(passes);
}

}  // namespace

SharedMemory::SharedMemory(size_t size, uint32_t warp_count, uint32_t block_count)
    : blocks_(block_count), warp_count_(warp_count) {
  for (BlockMemory& block : blocks_) {
    block.bytes.resize(size);
    block.written.resize(size);
    block.histories.resize(block_count);
  }
}

void SharedMemory::start_cluster() {
  unordered_since_.fill(++now_);
  for (BlockMemory& block : blocks_) std::ranges::fill(block.written, 0);
}

// What threads did after they arrived is now what they have done before they arrive again.
void SharedMemory::cluster_barrier() {
  unordered_since_ = {unordered_since_[1], ++now_};
  for (BlockMemory& block : blocks_) {
    for (auto& [before, after] : block.histories) before.swap(after);
  }
}

void SharedMemory::warp_barrier(uint32_t rank, uint32_t warp, Mask lanes) {
  BlockMemory& block = blocks_[rank];
  if (block.bytes.empty()) return;
  block.clocks.resize(warp_count_ * kWarpSize);
  Clock* const clocks = &block.clocks[warp * kWarpSize];
  ++now_;
  Clock joint{};
  for (const int lane : EachLane(lanes)) {
    std::ranges::transform(joint, clocks[lane], joint.begin(), std::ranges::max);
    joint[lane] = now_;
  }
  for (const int lane : EachLane(lanes)) clocks[lane] = joint;
}

bool SharedMemory::is_written(const Range& range) const {
  const std::span written(&blocks_[range.rank].written[range.offset], range.size);
  return std::ranges::find(written, 0) == written.end();
}

std::optional<SharedMemory::Race> SharedMemory::access(Use use, const Accessor& accessor,
                                                       const Range& range) {
  BlockMemory& owner = blocks_[range.rank];
  for (uint32_t rank = 0; rank < blocks_.size(); ++rank) {
    for (const bool arrived : {false, true}) {
      if (owner.histories[rank][arrived].size() <= range.offset) continue;
      if (const auto race = find_race(use, accessor, range, rank, arrived)) return race;
    }
  }
  History& history = owner.histories[accessor.rank][accessor.arrived];
  if (history.size() < range.offset + range.size) history.resize(range.offset + range.size);
  const Time since =
      std::max(unordered_since_[accessor.arrived], blocks_[accessor.rank].last_barrier);
  for (auto& users : std::span(history).subspan(range.offset, range.size)) {
    add_user(users[static_cast<int>(use)], accessor, since);
  }
  if (use == Use::kWrite) std::fill_n(&owner.written[range.offset], range.size, 1);
  return std::nullopt;
}

// Searches one history: that of the threads of block `rank`, before or after they arrived.
std::optional<SharedMemory::Race> SharedMemory::find_race(Use use, const Accessor& accessor,
                                                          const Range& range, uint32_t rank,
                                                          bool arrived) const {
  const History& history = blocks_[range.rank].histories[rank][arrived];
  const bool same_block = rank == accessor.rank;
  const Time since =
      std::max(unordered_since_[arrived], same_block ? blocks_[rank].last_barrier : 0);
  for (size_t i = range.offset; i < std::min(range.offset + range.size, history.size()); ++i) {
    for (const Use earlier : {Use::kWrite, Use::kAtomic, Use::kRead}) {
      const Users& users = history[i][static_cast<int>(earlier)];
      if (users.time < since || (earlier == use && use != Use::kWrite)) continue;
      const std::optional<uint32_t> other = same_block
                                                ? unordered_user(users, accessor)
                                                : users.warp * kWarpSize + first_lane(users.lanes);
      if (other) return Race{earlier, rank, *other};
    }
  }
  return std::nullopt;
}

// The other users in the accessor's own warp that no warp barrier has put before the accessor.
Mask SharedMemory::unordered_lanes(const Users& users, const Accessor& accessor) const {
  const std::vector<Clock>& clocks = blocks_[accessor.rank].clocks;
  Mask lanes = users.lanes & ~lane_bit(accessor.thread % kWarpSize);
  if (clocks.empty() || users.time == now_) return lanes;
  for (const int lane : EachLane(lanes)) {
    if (users.time < clocks[accessor.thread][lane]) lanes &= ~lane_bit(lane);
  }
  return lanes;
}

std::optional<uint32_t> SharedMemory::unordered_user(const Users& users,
                                                     const Accessor& accessor) const {
  const Mask lanes =
      users.warp == accessor.thread / kWarpSize ? unordered_lanes(users, accessor) : users.lanes;
  if (lanes != 0) return users.warp * kWarpSize + first_lane(lanes);
  if (users.outsider != kNobody) return users.outsider;
  return std::nullopt;
}

void SharedMemory::add_user(Users& users, const Accessor& accessor, Time since) const {
  const uint16_t warp = accessor.thread / kWarpSize;
  if (users.time < since) users = {.warp = warp};
  if (users.warp == warp) {
    // Whatever is ordered after this access is also after those that precede it.
    users.lanes = unordered_lanes(users, accessor) | lane_bit(accessor.thread % kWarpSize);
    users.time = now_;
  } else {
    users.outsider = accessor.thread;
  }
}

uint32_t count_bank_conflicts(const Lanes& offsets, Mask lanes, uint32_t width) {
  // A warp is served in groups of as many lanes as fill the banks once.
  const uint32_t group_size = kBankCount * kBankBytes / std::max(width, kBankBytes);
  uint32_t conflicts = 0;
  for (uint32_t first = 0; first < kWarpSize; first += group_size) {
    const Mask group = lanes & (kAllLanes >> (kWarpSize - group_size) << first);
    if (group != 0) conflicts += count_passes(offsets, group) - 1;
  }
  return conflicts;
}

}  // namespace kfuse::sim
