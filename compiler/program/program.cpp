#include "compiler/program/program.h"

#include "support/overloaded.h"

namespace kfuse {

std::vector<BufferId> buffers_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Launch& launch) { return launch.buffers; },
          [](const Memset& fill) { return std::vector{fill.destination}; },
          [](const Memcpy& copy) { return std::vector{copy.destination, copy.source}; },
          [](const ExternalStep& external) {
            std::vector<BufferId> nodes = external.results;
            for (const Window& window : external.operands) nodes.push_back(window.buffer);
            return nodes;
          },
      },
      step.action);
}

Layout Program::layout_of(BufferId id) const {
  return is_scratch(id) ? Layout{row_major_strides(type_of(id).shape)}
                        : kfuse::layout_of(graph, id);
}

Expr Program::bytes_in(BufferId id) const {
  return footprint(type_of(id).shape, layout_of(id).strides) * bytes_of(type_of(id).dtype);
}

Provider Program::provider_of(BufferId id) const {
  if (is_scratch(id)) return Provider::kProgram;
  const Node& node = graph[id];
  if (node.is<op::Input>()) return Provider::kCaller;
  if (node.is<op::Constant>()) return Provider::kConstant;
  const bool is_frameworks =
      node.is<op::Result>() && !graph[node.operands[0]].as<op::External>()->call->builtin;
  return is_frameworks ? Provider::kFramework : Provider::kProgram;
}

}  // namespace kfuse
