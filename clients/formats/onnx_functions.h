// Inlines the functions that an ONNX model defines.
#pragma once

#include <absl/status/status.h>

namespace onnx {
class ModelProto;
}

namespace kfuse::formats {

// Replaces each node that calls one with the function's nodes, whose names become "call/node". A
// model that imports none of ONNX's own operators takes the opset of its functions.
absl::Status inline_functions(onnx::ModelProto& model);

}  // namespace kfuse::formats
