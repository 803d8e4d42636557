// Reads a function's parameters, and the width of its indices, from its code.
#pragma once

#include <span>

#include "compiler/schedule/apply.h"

namespace kfuse {

// `function` has its body, whose counters reach the `extents`. The buffers that it uses are added
// to `buffers`, which stay in order.
void choose_parameters(Function& function, std::span<const Expr> extents,
                       std::vector<LaunchCode::Use>& buffers);

}  // namespace kfuse
