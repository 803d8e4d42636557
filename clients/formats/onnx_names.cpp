#include "clients/formats/onnx_names.h"

#include <fmt/format.h>

#include <algorithm>

namespace kfuse::formats {
namespace {

bool is_standard_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

std::optional<int64_t> standard_opset(
    const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  const auto found =
      std::ranges::find_if(imports, is_standard_domain, &onnx::OperatorSetIdProto::domain);
  return found == imports.end() ? std::nullopt : std::optional(found->version());
}

std::string op_of(const onnx::NodeProto& node) {
  if (is_standard_domain(node.domain())) return "onnx." + node.op_type();
  return fmt::format("onnx.{}.{}", node.domain(), node.op_type());
}

std::string label_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

FreshNames FreshNames::for_values_of(const onnx::GraphProto& graph) {
  FreshNames names;
  for (const auto& input : graph.input()) names.taken_.insert(input.name());
  for (const auto& output : graph.output()) names.taken_.insert(output.name());
  for (const auto& tensor : graph.initializer()) names.taken_.insert(tensor.name());
  for (const onnx::NodeProto& node : graph.node()) {
    names.taken_.insert(node.input().begin(), node.input().end());
    names.taken_.insert(node.output().begin(), node.output().end());
  }
  return names;
}

FreshNames FreshNames::for_dimensions_of(const onnx::GraphProto& graph) {
  FreshNames names;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    for (const auto& dim : input.type().tensor_type().shape().dim()) {
      names.taken_.insert(dim.dim_param());
    }
  }
  return names;
}

std::string FreshNames::make(std::string_view stem) {
  while (true) {
    std::string name = fmt::format("{}{}", stem, next_++);
    if (taken_.insert(name).second) return name;
  }
}

}  // namespace kfuse::formats
