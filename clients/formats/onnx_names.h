// The names in an ONNX model: of its domains and ops, and new ones for what kfuse adds to it.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <optional>
#include <string>
#include <string_view>

#include "onnx.pb.h"

namespace kfuse::formats {

// The version of ONNX's own operators, if they are imported.
std::optional<int64_t> standard_opset(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);

// A node's op, with the dialect's prefix, and with its domain unless that is ONNX's own.
std::string op_of(const onnx::NodeProto& node);
// What an error calls a node: its name, or else its first output's.
std::string label_of(const onnx::NodeProto& node);

// Makes up names that the model does not use.
class FreshNames {
 public:
  static FreshNames for_values_of(const onnx::GraphProto& graph);
  static FreshNames for_dimensions_of(const onnx::GraphProto& graph);

  // `stem` and a number.
  std::string make(std::string_view stem);

 private:
  absl::flat_hash_set<std::string> taken_;
  int64_t next_ = 0;
};

}  // namespace kfuse::formats
