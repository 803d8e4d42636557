// Which of a kernel's results could lie in the memory of which of its operands.
#pragma once

#include <compare>
#include <vector>

#include "compiler/schedule/schedule.h"

namespace kfuse {

// Positions in the kernel's buffers.
struct Overwrite {
  int written;
  int read;
  auto operator<=>(const Overwrite&) const = default;
};

// The pairs for which each element is loaded only by the thread that stores to the same index, and
// before it does. They are sorted.
std::vector<Overwrite> find_safe_overwrites(const ScheduledKernel& kernel);

}  // namespace kfuse
