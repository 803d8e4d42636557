// A model of the L1 and L2 caches, which follows the accesses of neighbouring blocks.
//
// The simulator runs one warp after another, where a GPU runs thousands at once. So the model keeps
// a clock for each warp: the sectors that it has touched anew since its block began. All warps are
// taken to keep the same pace, and a cache to give each an equal share. A sector is then still
// there if the clock of its last use is within that share of the present one. Warps that use the
// same sectors hold them only once, so a share grows by as much as they have done that so far.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "clients/sim/simulator.h"

namespace kfuse::bench {

// The reads, or the writes, of one buffer.
struct Flow {
  // The sectors that each instruction of a warp touches, and the fewest that could hold its bytes.
  uint64_t touched_sectors = 0;
  uint64_t fewest_sectors = 0;
  // Those that pass between the two caches, and between the L2 cache and memory.
  uint64_t l2_sectors = 0;
  uint64_t memory_sectors = 0;
  // The bytes of `l2_sectors` that threads use; those that an access of 16 bytes or more takes; and
  // those in sectors that are used whole.
  uint64_t used_bytes = 0;
  uint64_t vector_bytes = 0;
  uint64_t whole_sector_bytes = 0;
};

// By the buffer's name, and whether it is written.
using Flows = std::map<std::pair<std::string, bool>, Flow>;

// By PTX line and buffer: the bytes of the sectors that the line's loads bring into the L1 cache.
using LoadedBytes = std::map<std::pair<uint32_t, std::string>, uint64_t>;

class Caches {
 public:
  struct Settings {
    // One warp's share of each cache.
    uint64_t l1_bytes = 0;
    uint64_t l2_bytes = 0;
    // Whatever the clocks say, a sector is gone once so many bytes have come in after its last use.
    uint64_t l2_capacity = 0;
    // The PTX lines whose addresses depend on data. No two indices are taken to be equal, so what
    // these access is in no cache, unless it is the rest of a sector that their warp has begun.
    absl::flat_hash_set<uint32_t> indirect_lines;
  };

  // They start empty, and add to `loaded`.
  Caches(const Settings& settings, LoadedBytes& loaded) : settings_(settings), loaded_(loaded) {}

  void access(const sim::WarpTransfer& transfer);

  // What has moved since the last call.
  Flows take_flows() { return std::exchange(flows_, {}); }

 private:
  using ByteMask = uint32_t;  // A bit for each byte of a sector.

  struct Use {
    uint64_t block = 0;
    uint32_t warp = 0;
    int64_t time = 0;
  };

  struct Sector {
    Use last_use;
    // The times of all uses lie between these. Blocks that run later may use it earlier.
    int64_t earliest = INT64_MAX;
    int64_t latest = 0;
    uint64_t l2_intake = 0;  // At its last use.
    bool is_in_l2 = false;
    bool is_dirty = false;
    // What the block has read of it since it came into that block's L1 cache.
    ByteMask read = 0;
    ByteMask read_in_vectors = 0;
  };

  // The sectors that were new to a warp, and those among them that a cache had to take in.
  struct Intake {
    uint64_t new_to_warp = 1;
    uint64_t new_to_l1 = 1;
    uint64_t new_to_l2 = 1;
  };

  bool age(Sector& sector, const Use& use);
  static void read(Sector& sector, ByteMask bytes, bool is_vector, Flow& flow);
  static void write(Sector& sector, ByteMask bytes, bool is_vector, Flow& flow);

  const Settings& settings_;
  LoadedBytes& loaded_;
  absl::flat_hash_map<uint64_t, Sector> sectors_;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, int64_t> clocks_;  // By block and warp.
  Intake intake_;
  Flows flows_;
};

}  // namespace kfuse::bench
