// Reads a model of an opset that is older than the dialect's oldest, where that changes nothing.
#pragma once

#include <cstdint>
#include <span>

namespace onnx {
class NodeProto;
}

namespace kfuse::formats {

// The dialect's oldest opset, if `opset` is older and none of the nodes' operators changed between
// the two. Otherwise `opset`, which the server may refuse.
int64_t readable_opset(int64_t opset, std::span<const onnx::NodeProto* const> nodes);

}  // namespace kfuse::formats
