#include "bench/kernel_counts/caches.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace kfuse::bench {
namespace {

constexpr uint32_t kSectorBytes = 32;
constexpr uint32_t kWholeSector = UINT32_MAX;
constexpr uint32_t kVectorBytes = 16;

// A sector's number, and the mask of its bytes that are accessed.
using Touch = std::pair<uint64_t, uint32_t>;
using Touches = absl::InlinedVector<Touch, 32>;

// An access is aligned to its width, so it lies in one sector.
Touches touches_of(const sim::WarpTransfer& transfer) {
  Touches touches;
  for (const sim::Address address : transfer.addresses) {
    const uint64_t sector = address / kSectorBytes;
    const auto found = std::ranges::find(touches.rbegin(), touches.rend(), sector, &Touch::first);
    Touch& touch = found == touches.rend() ? touches.emplace_back(sector, 0) : *found;
    touch.second |= kWholeSector >> (kSectorBytes - transfer.width) << address % kSectorBytes;
  }
  return touches;
}

Flow& count_instruction(const Touches& touches, Flow& flow) {
  uint32_t bytes = 0;
  for (const auto& [sector, mask] : touches) bytes += std::popcount(mask);
  flow.touched_sectors += touches.size();
  flow.fewest_sectors += (bytes + kSectorBytes - 1) / kSectorBytes;
  return flow;
}

}  // namespace

void Caches::access(const sim::WarpTransfer& transfer) {
  const Touches touches = touches_of(transfer);
  const auto flow = [&](bool writes) {
    return &count_instruction(touches, flows_[{std::string(transfer.buffer), writes}]);
  };
  Flow* const reads = transfer.reads ? flow(false) : nullptr;
  Flow* const writes = transfer.writes ? flow(true) : nullptr;
  const bool is_vector = transfer.width >= kVectorBytes;
  const bool is_indirect = settings_.indirect_lines.contains(transfer.line);
  int64_t& clock = clocks_[{transfer.block, transfer.warp}];
  const Use use{transfer.block, transfer.warp, clock};
  const uint64_t passed = reads != nullptr ? reads->l2_sectors : 0;
  for (const auto& [number, bytes] : touches) {
    Sector& sector = sectors_[number];
    // Only the warp that has just read a part of it can be known to have the same index.
    const bool reads_on = !transfer.writes && sector.last_use.block == use.block &&
                          sector.last_use.warp == use.warp && (sector.read & bytes) == 0;
    if (is_indirect && !reads_on) sector = {};
    clock += age(sector, use);
    if (reads != nullptr) read(sector, bytes, is_vector, *reads);
    if (writes != nullptr) write(sector, bytes, is_vector, *writes);
  }
  if (reads != nullptr) {
    loaded_[{transfer.line, std::string(transfer.buffer)}] +=
        kSectorBytes * (reads->l2_sectors - passed);
  }
}

// Evicts the sector from each cache that would have lost it by now. Gives whether it is new to the
// warp. Neighbouring blocks run on different multiprocessors, so they share only the L2 cache.
bool Caches::age(Sector& sector, const Use& use) {
  const Use last = std::exchange(sector.last_use, use);
  const uint64_t intake_since =
      intake_.new_to_l2 - std::exchange(sector.l2_intake, intake_.new_to_l2);
  if (intake_since * kSectorBytes > settings_.l2_capacity) sector.is_in_l2 = false;
  const auto keeps = [&](int64_t time_apart, uint64_t share, uint64_t taken_in) {
    return sector.is_in_l2 && time_apart * kSectorBytes * taken_in <= share * intake_.new_to_warp;
  };
  const int64_t from_last = std::abs(use.time - last.time);
  const int64_t from_all = std::max({sector.earliest - use.time, use.time - sector.latest, 0L});
  sector.earliest = std::min(sector.earliest, use.time);
  sector.latest = std::max(sector.latest, use.time);
  const bool l1_keeps =
      last.block == use.block && keeps(from_last, settings_.l1_bytes, intake_.new_to_l1);
  const bool l2_keeps = l1_keeps || keeps(from_all, settings_.l2_bytes, intake_.new_to_l2);
  if (!l1_keeps) sector.read = sector.read_in_vectors = 0;
  if (!l2_keeps) sector.is_in_l2 = sector.is_dirty = false;
  if (l1_keeps && last.warp == use.warp) return false;
  ++intake_.new_to_warp;
  intake_.new_to_l1 += !l1_keeps;
  intake_.new_to_l2 += !l2_keeps;
  return true;
}

void Caches::read(Sector& sector, ByteMask bytes, bool is_vector, Flow& flow) {
  flow.l2_sectors += sector.read == 0;
  flow.memory_sectors += !std::exchange(sector.is_in_l2, true);
  const ByteMask fresh = bytes & ~sector.read;
  sector.read |= bytes;
  flow.used_bytes += std::popcount(fresh);
  if (fresh != 0 && sector.read == kWholeSector) flow.whole_sector_bytes += kSectorBytes;
  if (!is_vector) return;
  flow.vector_bytes += std::popcount(bytes & ~sector.read_in_vectors);
  sector.read_in_vectors |= bytes;
}

// Each store and each atomic goes through to the L2 cache, which writes a sector back once.
void Caches::write(Sector& sector, ByteMask bytes, bool is_vector, Flow& flow) {
  ++flow.l2_sectors;
  flow.memory_sectors += !std::exchange(sector.is_dirty, true);
  sector.is_in_l2 = true;
  sector.read = sector.read_in_vectors = 0;
  flow.used_bytes += std::popcount(bytes);
  if (bytes == kWholeSector) flow.whole_sector_bytes += kSectorBytes;
  if (is_vector) flow.vector_bytes += std::popcount(bytes);
}

}  // namespace kfuse::bench
