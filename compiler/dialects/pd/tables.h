// The parts of the pd dialect's table.
#pragma once

#include <vector>

#include "compiler/dialects/dialect.h"

namespace kfuse::pd {

// The elementwise ops include their gradients.
std::vector<DialectOp> elementwise_ops();
std::vector<DialectOp> reduction_ops();
std::vector<DialectOp> contraction_ops();
// Ops that only fill or move elements.
std::vector<DialectOp> view_ops();

}  // namespace kfuse::pd
