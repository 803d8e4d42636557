#include "compiler/program/program.h"

#include "support/overloaded.h"

namespace kfuse {

std::vector<NodeId> buffers_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Launch& launch) {
            const ScheduledKernel& kernel = launch.variants.front();
            std::vector<NodeId> nodes;
            nodes.reserve(kernel.buffers.size());
            for (const KernelBuffer& buffer : kernel.buffers) nodes.push_back(buffer.node);
            return nodes;
          },
          [](const Memset& fill) { return std::vector{fill.destination}; },
          [](const Memcpy& copy) { return std::vector{copy.destination, copy.source}; },
          [](const ExternalStep& external) {
            std::vector<NodeId> nodes = external.results;
            for (const Window& window : external.operands) nodes.push_back(window.buffer);
            return nodes;
          },
      },
      step.action);
}

Expr buffer_bytes(const Node& node) {
  return footprint(node.type.shape, layout_of(node).strides) * bytes_of(node.type.dtype);
}

bool is_frameworks_result(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.is<op::Result>() && !graph[node.operands[0]].as<op::External>()->call->builtin;
}

}  // namespace kfuse
