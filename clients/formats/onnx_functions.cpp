#include "clients/formats/onnx_functions.h"

#include <absl/container/flat_hash_map.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>

#include "clients/formats/onnx_names.h"
#include "compiler/source/source_graph.h"
#include "onnx.pb.h"
#include "support/status.h"

namespace kfuse::formats {
namespace {

// A few functions that each call the next twice would fill any memory.
constexpr int kMaxCallDepth = 32;
constexpr size_t kMaxInlinedBytes = size_t{256} << 20;
constexpr size_t kLeastNodeBytes = 256;

// Softmax changed its meaning here, and no error would show that. In a valid model an operator
// means the same at a function's opset and at the model's.
constexpr int64_t kSoftmaxChange = 13;

// Fields that are younger than the onnx.proto of some systems, by their numbers.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

std::vector<std::string> fields_numbered(const google::protobuf::MessageLite& message, int number) {
  using google::protobuf::UnknownField;
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(message.SerializeAsString());
  std::vector<std::string> found;
  for (int k = 0; k < fields.field_count(); ++k) {
    const UnknownField& field = fields.field(k);
    if (field.number() == number && field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
      found.emplace_back(field.length_delimited());
    }
  }
  return found;
}

std::string overload_of(const google::protobuf::MessageLite& message, int number) {
  const std::vector<std::string> found = fields_numbered(message, number);
  return found.empty() ? "" : found.back();
}

using AttributesByName = absl::flat_hash_map<std::string, onnx::AttributeProto>;

struct LocalFunction {
  const onnx::FunctionProto* message;
  AttributesByName defaults;
};

// One call of a function: what the names in its body stand for.
class FunctionCall {
 public:
  FunctionCall(const onnx::NodeProto& call, const LocalFunction& function, FreshNames& names)
      : call_(call),
        body_(*function.message),
        prefix_(label_of(call) + "/"),
        names_(names),
        attributes_(function.defaults) {
    for (const auto& attribute : call.attribute()) attributes_[attribute.name()] = attribute;
    values_[""] = "";
    for (int k = 0; k < body_.input_size(); ++k) {
      values_.emplace(body_.input(k), k < call.input_size() ? call.input(k) : "");
    }
    for (int k = 0; k < call.output_size(); ++k) {
      if (!call.output(k).empty()) values_.emplace(body_.output(k), call.output(k));
    }
  }

  // An attribute that refers to one which the call lacks is left out.
  onnx::NodeProto bind(const onnx::NodeProto& inner) {
    onnx::NodeProto node = inner;
    node.set_name(prefix_ + label_of(inner));
    for (std::string& name : *node.mutable_input()) name = value_for(name);
    for (std::string& name : *node.mutable_output()) name = value_for(name);
    node.clear_attribute();
    for (const onnx::AttributeProto& attribute : inner.attribute()) {
      if (attribute.ref_attr_name().empty()) {
        *node.add_attribute() = attribute;
      } else if (const auto given = attributes_.find(attribute.ref_attr_name());
                 given != attributes_.end()) {
        (*node.add_attribute() = given->second).set_name(attribute.name());
      }
    }
    return node;
  }

  // The node that defines an output which is also an input or an earlier output, if it is one.
  std::optional<onnx::NodeProto> copy_of_output(int position) {
    const std::string& wanted = call_.output(position);
    const std::string source = value_for(body_.output(position));
    if (wanted.empty() || wanted == source) return std::nullopt;
    onnx::NodeProto node;
    node.set_op_type("Identity");
    node.add_input(source);
    node.add_output(wanted);
    return node;
  }

 private:
  std::string value_for(const std::string& inner) {
    const auto [entry, is_new] = values_.try_emplace(inner);
    if (is_new) entry->second = names_.make(prefix_ + inner + "#");
    return entry->second;
  }

  const onnx::NodeProto& call_;
  const onnx::FunctionProto& body_;
  std::string prefix_;
  FreshNames& names_;
  AttributesByName attributes_;
  absl::flat_hash_map<std::string, std::string> values_;
};

class Inliner {
 public:
  explicit Inliner(onnx::ModelProto& model)
      : model_(model), names_(FreshNames::for_values_of(model.graph())) {}

  absl::Status run() && {
    for (const onnx::FunctionProto& function : model_.functions()) {
      KFUSE_RETURN_IF_ERROR(with_context(define(function), "function " + quote(function.name())));
    }
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(model_.mutable_graph()->mutable_node());
    for (onnx::NodeProto& node : nodes) {
      const std::string where = describe_node(label_of(node), op_of(node));
      KFUSE_RETURN_IF_ERROR(with_context(add(std::move(node), 0), where));
    }
    return absl::OkStatus();
  }

 private:
  using Overloads = absl::flat_hash_map<std::string, LocalFunction>;

  absl::Status define(const onnx::FunctionProto& message) {
    LocalFunction function{&message};
    for (const std::string& bytes : fields_numbered(message, kFunctionDefaultsField)) {
      onnx::AttributeProto attribute;
      if (!attribute.ParseFromString(bytes)) return data_loss("an attribute is damaged");
      function.defaults[attribute.name()] = attribute;
    }
    Overloads& overloads = functions_[{message.domain(), message.name()}];
    const std::string overload = overload_of(message, kFunctionOverloadField);
    if (!overloads.emplace(overload, std::move(function)).second) {
      return invalid_argument("it is defined twice");
    }
    return absl::OkStatus();
  }

  const LocalFunction* callee_of(const onnx::NodeProto& node) const {
    const auto overloads = functions_.find({node.domain(), node.op_type()});
    if (overloads == functions_.end()) return nullptr;
    const auto found = overloads->second.find(overload_of(node, kNodeOverloadField));
    return found == overloads->second.end() ? nullptr : &found->second;
  }

  absl::Status adopt_opset(const onnx::FunctionProto& function) {
    const std::optional<int64_t> own = standard_opset(function.opset_import());
    const std::optional<int64_t> outer = standard_opset(model_.opset_import());
    if (own && !outer) model_.add_opset_import()->set_version(*own);
    if (own && outer && (*own < kSoftmaxChange) != (*outer < kSoftmaxChange)) {
      return unimplemented("function {} has opset {}, and the model {}", quote(function.name()),
                           *own, *outer);
    }
    return absl::OkStatus();
  }

  absl::Status add(onnx::NodeProto node, int depth) {
    if (depth > 0) inlined_bytes_ += kLeastNodeBytes + node.ByteSizeLong();
    if (inlined_bytes_ > kMaxInlinedBytes) {
      return resource_exhausted("the model's functions expand to more than 256 MiB");
    }
    const LocalFunction* callee = callee_of(node);
    if (callee == nullptr) {
      *model_.mutable_graph()->add_node() = std::move(node);
      return absl::OkStatus();
    }
    const onnx::FunctionProto& body = *callee->message;
    if (depth == kMaxCallDepth) {
      return invalid_argument("function {} is recursive, or more than {} calls deep",
                              quote(body.name()), kMaxCallDepth);
    }
    if (node.input_size() > body.input_size() || node.output_size() > body.output_size()) {
      return invalid_argument("function {} has only {} inputs and {} outputs", quote(body.name()),
                              body.input_size(), body.output_size());
    }
    KFUSE_RETURN_IF_ERROR(adopt_opset(body));
    FunctionCall call(node, *callee, names_);
    for (const onnx::NodeProto& inner : body.node()) {
      KFUSE_RETURN_IF_ERROR(add(call.bind(inner), depth + 1));
    }
    for (int k = 0; k < node.output_size(); ++k) {
      if (auto copy = call.copy_of_output(k))
        KFUSE_RETURN_IF_ERROR(add(*std::move(copy), depth + 1));
    }
    return absl::OkStatus();
  }

  onnx::ModelProto& model_;
  FreshNames names_;
  absl::flat_hash_map<std::pair<std::string, std::string>, Overloads>
      functions_;  // The model's functions, by domain and name.
  size_t inlined_bytes_ = 0;
};

}  // namespace

absl::Status inline_functions(onnx::ModelProto& model) {
  return model.functions().empty() ? absl::OkStatus() : Inliner(model).run();
}

}  // namespace kfuse::formats
