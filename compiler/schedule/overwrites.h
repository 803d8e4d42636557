// Which of a kernel's results could lie in the memory of which of its operands.
#pragma once

#include <compare>
#include <vector>

#include "compiler/schedule/sweeps.h"
#include "compiler/schedule/vectorize.h"

namespace kfuse {

// A buffer that is written, and one that is read, by their positions.
struct Overwrite {
  int written;
  int read;
  auto operator<=>(const Overwrite&) const = default;
};

// Where threads do not simply have their own vectors.
struct Sharing {
  // Otherwise all the lanes of a row make the loads that come before a sweep.
  bool has_one_thread = false;
  // The accesses that one thread makes for another.
  std::span<const int> shared_accesses;
};

// The pairs for which each element is loaded only by the thread that stores to the same index, and
// before it does. They are sorted.
std::vector<Overwrite> find_safe_overwrites(const CutRows& rows, std::span<const Sweep> sweeps,
                                            const Sharing& sharing = {});

}  // namespace kfuse
