// Gives a kernel scratch memory to run on by itself, at the likely values of its symbols.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/form.h"

namespace kfuse {

inline constexpr int64_t kMaxArenaBytes = int64_t{16} << 30;

// Buffers, one after another in a block of memory. Each starts where an allocator's would.
struct Arena {
  struct Slot {
    int64_t offset;
    int64_t bytes;
  };

  std::vector<Slot> slots;
  int64_t bytes = 0;

  void add(int64_t size);
};

// A slot for each of the kernel's buffers. Hints are rounded one by one, and so may break a
// relation between symbols that holds in every real run. The arena therefore has margins that take
// in whatever an index can reach, for any data.
//
// None if the arena would pass kMaxArenaBytes, or if at the hints a loop is empty or a divisor 0.
std::optional<Arena> arena_for(const KernelForms& kernel);

}  // namespace kfuse
