// The parts of the pd_op dialect's table.
#pragma once

#include <vector>

#include "compiler/dialects/dialect.h"

namespace kfuse::pd::pir {

std::vector<DialectOp> activation_ops();
std::vector<DialectOp> pointwise_ops();
// The reductions include the norms.
std::vector<DialectOp> reduction_ops();
// Ops that read no element of any tensor but a scalar.
std::vector<DialectOp> fill_ops();
std::vector<DialectOp> view_ops();
// Gathers and pads.
std::vector<DialectOp> indexing_ops();
std::vector<DialectOp> image_ops();

}  // namespace kfuse::pd::pir
