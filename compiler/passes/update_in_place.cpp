// Steps run in the order of their nodes unless the planner finds them independent, and it keeps a
// scatter behind the earlier readers of what that overwrites. So only later readers are a danger.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace kfuse {
namespace {

// Any other node may be computed within its users, and so read its operands as late as they run.
bool is_own_step(const Node& node) { return node.is_stored() || node.is<op::Scan, op::External>(); }

// Both are 0 for none.
struct LastUses {
  NodeId start = 0;  // The last scatter that starts from the value.
  NodeId read = 0;   // The last step that may read it in any other way.
};

std::vector<LastUses> find_last_uses(const Graph& graph) {
  std::vector<LastUses> uses(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const NodeId step = is_own_step(node) ? id : std::max({id, uses[id].start, uses[id].read});
    for (size_t k = 0; k < node.operands.size(); ++k) {
      LastUses& operand = uses[node.operands[k]];
      NodeId& last = k == 0 && node.is<op::Scatter>() ? operand.start : operand.read;
      last = std::max(last, step);
    }
  }
  return uses;
}

// The scatters that lead from an input to the output that aliases it, if they can all be in place.
std::vector<NodeId> find_updates(const Graph& graph, std::span<const LastUses> uses, NodeId id) {
  const auto& input = *graph[id].as<op::Input>();
  if (!input.aliased_output) return {};
  const Output& output = graph.outputs[*input.aliased_output];
  std::vector<NodeId> updates;
  for (NodeId old = id; old != output.node; old = updates.back()) {
    if (uses[old].start == 0 || uses[old].read > uses[old].start) return {};
    updates.push_back(uses[old].start);
  }
  // An output's elements do not overlap, as an input's might.
  const bool lies_alike = same_places(graph[id].type.shape, input.layout.strides, output.strides);
  return lies_alike ? updates : std::vector<NodeId>();
}

}  // namespace

Graph update_in_place(Graph graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<op::Scatter>)) return graph;
  const std::vector<LastUses> uses = find_last_uses(graph);
  std::vector<std::shared_ptr<const op::Input>> targets(graph.size());
  for (NodeId id = 0; id < graph.size() && graph[id].is<op::Input>(); ++id) {
    const auto input = std::make_shared<const op::Input>(*graph[id].as<op::Input>());
    for (const NodeId update : find_updates(graph, uses, id)) targets[update] = input;
  }
  // Whether computing the node may read a value that a scatter starts from.
  std::vector<bool> is_exposed(graph.size());
  return rebuild(graph, [&](GraphWriter& writer, Node node, NodeId id) {
    const Operands& operands = graph[id].operands;
    is_exposed[id] = uses[id].start != 0 ||
                     (!is_own_step(node) &&
                      std::ranges::any_of(operands, [&](NodeId x) { return is_exposed[x]; }));
    if (targets[id] == nullptr) return writer.add(std::move(node));
    std::get<op::Scatter>(node.op).in_place = targets[id];
    // Updates that are made from the old value, as in x[i] += y, are computed beforehand.
    for (size_t k = 1; uses[operands[0]].read == id && k < operands.size(); ++k) {
      if (!is_exposed[operands[k]]) continue;
      const Type& type = graph[operands[k]].type;
      node.operands[k] =
          writer.add({op::Store{{row_major_strides(type.shape)}}, type, {node.operands[k]}});
    }
    return writer.add(std::move(node));
  });
}

}  // namespace kfuse
