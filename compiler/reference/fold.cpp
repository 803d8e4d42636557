#include "compiler/reference/fold.h"

#include <algorithm>

#include "compiler/reference/evaluate.h"

namespace kfuse {
namespace {

// Tables above this size are left for a kernel to compute, so that folding stays linear.
constexpr int64_t kMaxFoldedElements = 4096;
// Tables up to this size, such as shapes, fold whatever they are made from.
constexpr int64_t kTinyElements = 2 * kMaxRank;

std::optional<int64_t> foldable_size(const Node& node) {
  const Shape& shape = node.type.shape;
  if (!std::ranges::all_of(shape, [](const Expr& size) { return size.constant().has_value(); })) {
    return std::nullopt;
  }
  const int64_t count = *volume(shape).constant();
  return count <= kMaxFoldedElements ? std::optional(count) : std::nullopt;
}

// Folds by one element what has the same value everywhere, however large it is.
std::optional<Scalar> fold_uniform(const Graph& graph, const Node& node) {
  if (volume(node.type.shape) == 0) return Scalar::from_bits(node.type.dtype, 0);
  if (const auto* index = node.as<op::Index>(); index && index->value.constant()) {
    return Scalar::from_integer(DType::kI64, *index->value.constant());
  }
  if (const auto* reduce = node.as<op::Reduce>()) {
    if (volume(graph[node.operands[0]].type.shape) != 0) return std::nullopt;
    return identity_of(reduce->combiner, node.type.dtype);
  }
  if (node.is<op::Gather, op::Scan>()) return std::nullopt;
  absl::InlinedVector<Scalar, 3> values;
  for (const NodeId operand : node.operands) {
    const auto* fill = graph[operand].as<op::Fill>();
    if (fill == nullptr) return std::nullopt;
    values.push_back(fill->value);
  }
  if (const auto* pointwise = node.as<op::Pointwise>()) {
    return compute(pointwise->primitive, node.type.dtype, values);
  }
  if (values.empty() || std::ranges::count(values, values[0]) != std::ssize(values)) {
    return std::nullopt;
  }
  return values[0];
}

std::optional<Tensor> fold_table(const Graph& graph, const Node& node) {
  const std::optional<int64_t> count = foldable_size(node);
  if (!count || node.operands.empty()) return std::nullopt;
  if (const auto* view = node.as<op::View>(); view && holds_symbols(view->map)) return std::nullopt;
  if (const auto* gather = node.as<op::Gather>();
      gather && (holds_symbols(gather->map) || holds_symbols(gather->bounds))) {
    return std::nullopt;
  }
  int64_t table_elements = 0;
  for (const NodeId id : node.operands) {
    const Node& operand = graph[id];
    if (!operand.is<op::Constant, op::Fill, op::Index>() || !foldable_size(operand)) {
      return std::nullopt;
    }
    if (operand.is<op::Constant>()) table_elements += *foldable_size(operand);
  }
  if (*count > std::max(table_elements, kTinyElements)) return std::nullopt;

  std::vector<Tensor> values;
  values.reserve(node.operands.size());
  std::vector<const Tensor*> operands;
  for (const NodeId operand : node.operands) {
    std::optional<Tensor> value = known_value(graph[operand]);
    if (!value) return std::nullopt;
    operands.push_back(&values.emplace_back(*std::move(value)));
  }
  // A bad index is left for the run to report.
  absl::StatusOr<Tensor> table = evaluate_node(node, operands, {}, Precision::kAsWritten);
  return table.ok() ? std::optional(*std::move(table)) : std::nullopt;
}

}  // namespace

Node constant_node(std::shared_ptr<const Tensor> tensor) {
  const Type type{tensor->dtype, {tensor->shape.begin(), tensor->shape.end()}};
  const std::string_view bytes = tensor->bytes;
  if (bytes.empty()) return {op::Fill{Scalar::from_bits(type.dtype, 0)}, type};
  // All elements are equal if the bytes equal themselves shifted by one element.
  if (bytes.starts_with(bytes.substr(bytes_of(type.dtype)))) return {op::Fill{tensor->at(0)}, type};
  return {op::Constant{std::move(tensor)}, type};
}

std::optional<Tensor> known_value(const Node& node) {
  if (const auto* constant = node.as<op::Constant>()) return *constant->tensor;
  const auto* index = node.as<op::Index>();
  const bool is_known = node.is<op::Fill>() || (index && !holds_symbols({&index->value, 1}));
  if (!is_known || !foldable_size(node)) return std::nullopt;
  return *evaluate_node(node, {}, {}, Precision::kAsWritten);
}

std::optional<Node> fold(const Graph& graph, const Node& node) {
  if (!node.is<op::Index, op::Pointwise, op::View, op::Gather, op::Concat, op::Reduce, op::Scan>())
    return std::nullopt;
  if (const auto value = fold_uniform(graph, node)) return Node{op::Fill{*value}, node.type};
  if (auto table = fold_table(graph, node)) {
    return constant_node(std::make_shared<const Tensor>(*std::move(table)));
  }
  return std::nullopt;
}

}  // namespace kfuse
