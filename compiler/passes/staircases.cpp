#include "compiler/passes/staircases.h"

#include <algorithm>

#include "compiler/reference/evaluate.h"
#include "compiler/reference/fold.h"

namespace kfuse {
namespace {

constexpr int kMaxDepth = 12;
constexpr int kMaxNodes = 32;
// Of a and c. A resize by another ratio stays a gather.
constexpr int64_t kMaxStep = 16;

// These round alike on the host and on the GPU.
bool is_plain_arithmetic(const Node& node) {
  using enum Primitive;
  return std::ranges::any_of(std::array{kAdd, kSub, kMul, kDiv, kMin, kMax, kFloor, kCeil, kCast},
                             [&](Primitive primitive) { return node.applies(primitive); });
}

bool only_rearranges(const Graph& graph, const Node& node) {
  const auto* view = node.as<op::View>();
  return view != nullptr && !holds_symbols(view->map) &&
         volume(node.type.shape) == volume(graph[node.operands[0]].type.shape);
}

// Whether it is made of coordinates and constants alone. `budget` bounds the nodes that are looked
// at.
bool is_computable(const Graph& graph, const Node& node, int depth, int& budget) {
  if (--budget < 0 || depth > kMaxDepth) return false;
  if (node.is<op::Fill, op::Index, op::Constant>()) return true;
  return (is_plain_arithmetic(node) || only_rearranges(graph, node)) &&
         std::ranges::all_of(node.operands, [&](NodeId operand) {
           return is_computable(graph, graph[operand], depth + 1, budget);
         });
}

std::optional<Tensor> compute_all(const Graph& graph, const Node& node) {
  if (node.operands.empty()) return known_value(node);
  std::vector<Tensor> values;
  values.reserve(node.operands.size());
  std::vector<const Tensor*> operands;
  for (const NodeId operand : node.operands) {
    std::optional<Tensor> value = compute_all(graph, graph[operand]);
    if (!value) return std::nullopt;
    operands.push_back(&values.emplace_back(*std::move(value)));
  }
  return *evaluate_node(node, operands, {}, Precision::kAsWritten);
}

// The least b that fits. An element at either extreme may have been clamped, and bounds b on one
// side only.
std::optional<int64_t> find_offset(std::span<const int64_t> values, int64_t a, int64_t c) {
  Range fitting{-Range::kUnbounded, Range::kUnbounded};
  for (int64_t i = 0; i < std::ssize(values) && fitting.min <= fitting.max; ++i) {
    const int64_t least = c * values[i] - a * i;
    if (values[i] > values.front()) fitting.min = std::max(fitting.min, least);
    if (values[i] < values.back()) fitting.max = std::min(fitting.max, least + c - 1);
  }
  return fitting.min <= fitting.max ? std::optional(fitting.min) : std::nullopt;
}

}  // namespace

std::optional<Expr> as_staircase(const Graph& graph, const Node& node) {
  const Shape& shape = node.type.shape;
  const Expr count = volume(shape);
  const auto axis = static_cast<int>(std::ranges::find(shape, count) - shape.begin());
  int budget = kMaxNodes;
  if (axis == node.type.rank() || !is_computable(graph, node, 0, budget)) return std::nullopt;
  const std::optional<Tensor> table = compute_all(graph, node);
  if (!table || table->element_count() < 2) return std::nullopt;
  std::vector<int64_t> values(table->element_count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = table->at(i).integer();
  if (!std::ranges::is_sorted(values) || values.front() == values.back() ||
      values.front() < -kMaxElements || values.back() > kMaxElements) {
    return std::nullopt;
  }
  for (int64_t c = 1; c <= kMaxStep; ++c) {
    for (int64_t a = 1; a <= kMaxStep; ++a) {
      if (const std::optional<int64_t> b = find_offset(values, a, c)) {
        const Expr stairs = floor_div(Expr::variable(axis, count) * a + *b, c);
        return min(max(stairs, values.front()), values.back());
      }
    }
  }
  return std::nullopt;
}

}  // namespace kfuse
