// How much of each loop a thread should take, so that its accesses lie side by side.
#pragma once

#include <vector>

#include "compiler/schedule/form.h"

namespace kfuse {

// From the smallest: for each, a factor for every loop, within what unroll() can do and NVRTC
// compiles quickly. None for a part that cannot be unrolled.
std::vector<PatchShape> find_patch_shapes(const Form& form);

// Whether the operands that differ along a row of the largest tensor, but are shared by many rows,
// take more bytes of each vector's loads than the tensors that come from memory. The scales of a
// channels-last batch norm do.
bool mostly_loads_broadcasts(const Form& form);

}  // namespace kfuse
