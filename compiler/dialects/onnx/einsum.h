// Einstein summation, as matrix products of views.
#pragma once

#include <span>
#include <string_view>

#include "compiler/ops/builder.h"

namespace kfuse::onnx_ops {

// `equation` is as NumPy's, and there is at least one operand. They are multiplied from left to
// right.
Value einsum(std::string_view equation, std::span<const Value> operands);

}  // namespace kfuse::onnx_ops
