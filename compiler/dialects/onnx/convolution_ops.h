// The attributes that ONNX's convolutions share.
#pragma once

#include "compiler/dialects/contractions.h"
#include "compiler/dialects/dialect.h"

namespace kfuse::onnx_ops {

ConvolutionArguments read_convolution(Call& call, Value filters);

}  // namespace kfuse::onnx_ops
