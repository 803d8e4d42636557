#include "compiler/explain/steps.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

namespace kfuse {
namespace {

Expr bytes_in(const Node& node) { return volume(node.type.shape) * bytes_of(node.type.dtype); }

// Sizes that depend on symbols are compared at typical values, which keeps the sums readable.
Expr typically_smaller(const Expr& a, const Expr& b) { return estimate(b) < estimate(a) ? b : a; }

// A view or a gather takes no more of its source than its own size.
Expr bytes_taken(const Node& reader, NodeId source, const Expr& available) {
  const bool picks = reader.is<op::View, op::Gather>() && reader.operands[0] == source;
  return picks ? typically_smaller(available, bytes_in(reader)) : available;
}

Operands distinct_operands(const Node& node) {
  Operands operands = node.operands;
  std::ranges::sort(operands);
  operands.erase(std::ranges::unique(operands).begin(), operands.end());
  return operands;
}

Expr bytes_of_kernel(const Program& program, const StepSummary& summary) {
  const Graph& graph = program.graph;
  absl::flat_hash_map<NodeId, Expr> taken;
  for (const NodeId id : summary.nodes) {
    for (const NodeId operand : distinct_operands(graph[id])) {
      taken[operand] += bytes_taken(graph[id], operand, bytes_in(graph[operand]));
    }
  }
  Expr bytes;
  for (const BufferId id : summary.reads) {
    bytes += program.is_scratch(id) ? program.bytes_in(id)
                                    : typically_smaller(bytes_in(graph[id]), taken[id]);
  }
  for (const BufferId id : summary.writes) {
    if (program.is_scratch(id)) {
      bytes += program.bytes_in(id);
      continue;
    }
    const Node& node = graph[id];
    // A scatter writes an element for each update, and may read it too.
    const int passes = node.replaces() ? 1 : 2;
    bytes += node.is<op::Scatter>() ? passes * bytes_in(graph[node.operands[1]]) : bytes_in(node);
  }
  return bytes;
}

// A recipe may give several steps, such as one memset for each of its parts.
void keep_what_is_written(const Graph& graph, StepSummary& summary) {
  absl::flat_hash_set<NodeId> needed(summary.writes.begin(), summary.writes.end());
  for (const NodeId id : std::views::reverse(summary.nodes)) {
    if (needed.contains(id)) needed.insert(graph[id].operands.begin(), graph[id].operands.end());
  }
  std::erase_if(summary.nodes, [&](NodeId id) { return !needed.contains(id); });
}

// These fill in all but what a group's recipe adds.

void describe(const Graph&, const Launch& launch, StepSummary& summary) {
  summary.kind = "kernel";
  for (size_t k = 0; k < launch.buffers.size(); ++k)
    (launch.code().buffers[k].is_written ? summary.writes : summary.reads)
        .push_back(launch.buffers[k]);
}

void describe(const Graph&, const Memset& fill, StepSummary& summary) {
  summary.kind = "memset";
  summary.writes = {fill.destination};
  summary.bytes = fill.count * fill.pattern_bytes;
}

void describe(const Graph&, const Memcpy& copy, StepSummary& summary) {
  summary.kind = "memcpy";
  summary.reads = {copy.source};
  summary.writes = {copy.destination};
  summary.bytes = 2 * copy.bytes;
}

void describe(const Graph& graph, const ExternalStep& external, StepSummary& summary) {
  const ExternalCall& call = *graph[external.node].as<op::External>()->call;
  summary.kind = !call.builtin ? "external" : call.as<HostGraph>() ? "host" : "library";
  summary.nodes = {external.node};
  for (size_t k = 0; k < external.operands.size(); ++k) {
    const NodeId buffer = summary.reads.emplace_back(external.operands[k].buffer);
    const Node& operand = graph[graph[external.node].operands[k]];
    summary.bytes += typically_smaller(bytes_in(graph[buffer]), bytes_in(operand));
  }
  summary.writes = external.results;
  for (const NodeId id : external.results) summary.bytes += bytes_in(graph[id]);
}

}  // namespace

std::vector<StepSummary> summarise_steps(const Program& program, const Trace& trace) {
  const Graph& graph = program.graph;
  std::vector<StepSummary> summaries;
  absl::flat_hash_map<NodeId, NodeId> updated;  // What an input's buffer has come to hold.
  for (size_t k = 0; k < program.steps.size(); ++k) {
    const Step& step = program.steps[k];
    StepSummary& summary = summaries.emplace_back(
        StepSummary{&step, std::get_if<Recipe>(&trace.fusion.steps[trace.origins[k]])});
    std::visit([&](const auto& action) { describe(graph, action, summary); }, step.action);
    for (NodeId& id : summary.reads) {
      if (const auto found = updated.find(id); found != updated.end()) id = found->second;
    }
    if (summary.recipe == nullptr) continue;
    summary.nodes = computed_nodes(*summary.recipe);
    for (NodeId& id : summary.writes) {
      if (program.is_scratch(id)) continue;
      if (graph[id].is<op::Input>()) id = updated[id] = summary.nodes.back();
      // What a scatter starts from goes into its buffer.
      if (graph[id].is<op::Scatter>() && !std::ranges::binary_search(summary.nodes, id))
        id = graph[id].operands[0];
    }
    if (std::holds_alternative<Launch>(step.action)) {
      summary.bytes = bytes_of_kernel(program, summary);
    } else {
      keep_what_is_written(graph, summary);
    }
  }
  return summaries;
}

UnfusedCost unfused_cost(const Graph& graph) {
  UnfusedCost cost;
  std::vector<Expr> held(graph.size());  // The bytes of memory behind each value.
  const auto is_computed = [&](NodeId id) {
    return !graph[id].is<op::Input, op::Constant, op::Fill, op::Index, op::View>();
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<op::View>()) {
      held[id] = bytes_taken(node, node.operands[0], held[node.operands[0]]);
    } else if (!node.is<op::Fill, op::Index, op::External>()) {
      held[id] = bytes_in(node);
    }
    if (!is_computed(id)) continue;
    if (!node.is<op::Result>()) ++cost.steps;
    cost.bytes += held[id];
    for (const NodeId operand : distinct_operands(node)) {
      cost.bytes += bytes_taken(node, operand, held[operand]);
    }
  }
  std::vector<bool> is_returned(graph.size());
  for (const Output& output : graph.outputs) {
    if (!is_computed(output.node) || is_returned[output.node]) {
      ++cost.steps;
      cost.bytes += held[output.node] + bytes_in(graph[output.node]);
    }
    is_returned[output.node] = true;
  }
  return cost;
}

}  // namespace kfuse
