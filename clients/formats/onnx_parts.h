// Finds what the outputs of an ONNX graph need, and which of its initializers are weights.
#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <string>
#include <vector>

namespace onnx {
class GraphProto;
class NodeProto;
class TensorProto;
}  // namespace onnx

namespace kfuse::formats {

// Points into the graph.
struct NeededParts {
  std::vector<const onnx::NodeProto*> nodes;
  // Initializers that are part of the program: the scalars, the integers from which a shape, an
  // axis or an index is computed, and the short lists of floats from which a shape is.
  std::vector<const onnx::TensorProto*> constants;
  // The others, in the order in which a depth-first walk from the outputs meets them. That depends
  // on neither names nor the file's order.
  std::vector<const onnx::TensorProto*> weights;
  // The inputs from which a shape or an axis is computed.
  std::set<std::string> shaping_inputs;
};

absl::StatusOr<NeededParts> needed_parts(const onnx::GraphProto& graph);

}  // namespace kfuse::formats
