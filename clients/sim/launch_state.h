// What the warps of one launch share. It lives on the launching thread's stack.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <optional>
#include <string>
#include <vector>

#include "clients/sim/address_space.h"
#include "clients/sim/profile.h"
#include "clients/sim/program.h"
#include "clients/sim/shared_memory.h"
#include "clients/sim/simulator.h"
#include "clients/sim/warp.h"

namespace kfuse::sim {

// The position of the `linear`th item of `shape`, in which x varies fastest.
template <typename Index>
Dim3 position_in(const Dim3& shape, Index linear) {
  if (linear < shape.x) return {static_cast<uint32_t>(linear), 0, 0};
  return {static_cast<uint32_t>(linear % shape.x),
          static_cast<uint32_t>(linear / shape.x % shape.y),
          static_cast<uint32_t>(linear / shape.x / shape.y)};
}

inline std::string to_string(const Dim3& dim) {
  return fmt::format("({}, {}, {})", dim.x, dim.y, dim.z);
}

// One of the blocks of the running cluster.
struct Block {
  // An access to the block's shared memory by another block.
  struct Visit {
    Warp* warp;
    const Instruction* instruction;
    int lane;
    uint64_t barriers;  // The visit is sure to be over once the cluster has passed this many.
  };

  uint32_t rank = 0;
  uint64_t number = 0;
  Dim3 index;
  std::vector<Warp> warps;
  uint32_t arriving_votes = 0;  // The true predicates given to a `bar.red` so far.
  uint32_t votes = 0;           // The votes at the last barrier that all threads reached.
  std::optional<Visit> last_visit;
};

struct LaunchState {
  const Kernel& kernel;
  const LaunchShape& shape;
  const LaunchOptions& options;
  AddressSpace& global;
  std::vector<std::byte> arguments;
  uint32_t thread_count;  // The threads in a block.
  uint32_t warp_count;
  uint32_t dynamic_shared_offset;

  // The state of the running cluster, which is one block unless the kernel asks for more.
  SharedMemory shared;
  std::vector<Block> blocks;
  uint64_t cluster_barriers = 0;  // The barriers that the cluster has passed.

  std::vector<Frame> spare_frames;
  Counters counters;
  absl::flat_hash_map<Mapping*, Traffic> traffic;
  // If a profile is wanted: the executions of each instruction, and the profile's accesses.
  std::vector<uint64_t> executions;
  std::map<Profile::Site, Profile::Bytes> accesses;
  absl::Status status;

  Dim3 thread_index(uint32_t thread) const { return position_in(shape.block, thread); }
};

}  // namespace kfuse::sim
