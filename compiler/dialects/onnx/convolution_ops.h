// The attributes that ONNX's convolutions share.
#pragma once

#include "compiler/dialects/dialect.h"
#include "compiler/ops/contractions.h"

namespace kfuse::onnx_ops {

ConvolutionArguments read_convolution(Call& call, Value filters);

}  // namespace kfuse::onnx_ops
