// The full reduction of a large tensor takes two launches of its own, so the norms of a model's
// gradients would take hundreds. As reductions of equal stretches, and then of their results, they
// share a few.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace kfuse {
namespace {

// A block holds a stretch in its registers.
constexpr int64_t kStretch = 4096;

bool is_long_full_reduction(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<op::Reduce>();
  return reduce != nullptr && reduce->combiner != Primitive::kMean &&
         volume(node.type.shape) == 1 &&
         volume(graph[node.operands[0]].type.shape).constant() > kStretch;
}

// The elements in the order in which they lie in the first input of their shape, if they come from
// one.
NodeId add_flat_view(GraphWriter& writer, NodeId id) {
  const Type type = writer[id].type;
  NodeId source = id;
  for (int depth = 0; depth < 8 && writer[source].is<op::Pointwise>(); ++depth) {
    source = writer[source].operands[0];
  }
  const Expr count = volume(type.shape);
  const IndexMap map =
      unflatten(Expr::variable(0, count), type.shape, layout_of(writer[source]).strides);
  return writer.add({op::View{map}, {type.dtype, {count}}, {id}});
}

NodeId add_two_stages(GraphWriter& writer, const Node& reduction) {
  const Primitive combiner = reduction.as<op::Reduce>()->combiner;
  const DType dtype = reduction.type.dtype;
  NodeId flat = add_flat_view(writer, reduction.operands[0]);
  const Expr count = writer[flat].type.shape[0];
  const Expr stretches = ceil_div(count, kStretch);
  if (const Expr missing = stretches * kStretch - count; missing != 0) {
    const NodeId rest = writer.add({op::Fill{identity_of(combiner, dtype)}, {dtype, {missing}}});
    flat = writer.add({op::Concat{0}, {dtype, {count + missing}}, {flat, rest}});
  }
  const Shape shape = {stretches, kStretch};
  const Expr position = offset_of(axis_variables(shape), row_major_strides(shape));
  const NodeId rows = writer.add({op::View{{position}}, {dtype, shape}, {flat}});
  const NodeId partial = writer.add({op::Reduce{combiner, {1}}, {dtype, {stretches}}, {rows}});
  const NodeId whole = writer.add({op::Reduce{combiner, {0}}, {dtype, {}}, {partial}});
  return reduction.type.rank() == 0 ? whole : writer.add({op::View{}, reduction.type, {whole}});
}

}  // namespace

Graph split_reductions(Graph graph, int few) {
  const auto is_split = [&](const Node& node) { return is_long_full_reduction(graph, node); };
  if (std::ranges::count_if(graph.nodes, is_split) <= few) return graph;
  return rebuild(graph, [&](GraphWriter& writer, Node node, NodeId id) {
    return is_split(graph[id]) ? add_two_stages(writer, node) : writer.add(std::move(node));
  });
}

}  // namespace kfuse
