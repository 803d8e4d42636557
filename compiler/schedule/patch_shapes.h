// How much of each loop a thread should take, so that its accesses lie side by side.
#pragma once

#include <vector>

#include "compiler/schedule/form.h"

namespace kfuse {

// From the smallest: for each, a factor for every loop, within what unroll() can do and NVRTC
// compiles quickly. None for a part that cannot be unrolled.
std::vector<PatchShape> find_patch_shapes(const Form& form);

}  // namespace kfuse
