// The tables of the ONNX dialect, and what their rows are made of.
#pragma once

#include <limits>
#include <vector>

#include "compiler/dialects/onnx/arguments.h"
#include "compiler/ops/arithmetic.h"

namespace kfuse::onnx_ops {

inline constexpr int kVariadic = std::numeric_limits<int>::max();

// The conversion of an op that takes at most `kMaxInputs` inputs. `kFormula` returns the first
// result, and defines any others itself.
template <int kMaxInputs, Value (*kFormula)(Call&)>
void takes(Call& call) {
  check_opset(call);
  check_input_count(call, kMaxInputs);
  call.define(0, kFormula(call));
}

std::vector<DialectOp> activation_ops();
std::vector<DialectOp> attention_ops();
std::vector<DialectOp> contraction_ops();
std::vector<DialectOp> convolution_ops();
std::vector<DialectOp> indexing_ops();
std::vector<DialectOp> normalization_ops();
std::vector<DialectOp> pointwise_ops();
std::vector<DialectOp> pooling_ops();
std::vector<DialectOp> quantization_ops();
std::vector<DialectOp> rearranging_ops();
std::vector<DialectOp> reduction_ops();
std::vector<DialectOp> resize_ops();
std::vector<DialectOp> shape_ops();

}  // namespace kfuse::onnx_ops
