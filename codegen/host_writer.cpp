#include "codegen/host_writer.h"

#include "codegen/plan_tables.h"
#include "support/overloaded.h"

namespace kfuse {
namespace {

// As v1::Host::Node lists them.
struct HostOp {
  std::string_view name;
  Shape arguments;
  std::string_view combiner;
  std::string data;
};

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

HostOp host_op_of(const std::optional<Convolution>& convolution) {
  if (!convolution) return {"product"};
  Shape arguments = {convolution->groups};
  for (const auto& [stride, dilation, before, after] : convolution->axes) {
    arguments.insert(arguments.end(), {stride, dilation, before, after});
  }
  return {"convolution", arguments};
}

HostOp host_op_of(const Op& op) {
  return std::visit(
      Overloaded{
          [](const op::Fill& x) { return HostOp{"fill", {}, {}, Tensor::scalar(x.value).bytes}; },
          [](const op::Constant& x) { return HostOp{"constant", {}, {}, x.tensor->bytes}; },
          [](const op::Index& x) { return HostOp{"index", {x.value}}; },
          [](const op::Pointwise& x) { return HostOp{info(x.primitive).name}; },
          [](const op::View& x) { return HostOp{"view", x.map}; },
          [](const op::Gather& x) { return HostOp{"gather", joined(x.map, x.bounds)}; },
          [](const op::Scatter& x) {
            return HostOp{"scatter", joined(x.map, x.bounds), info(x.combiner).name};
          },
          [](const op::Concat& x) { return HostOp{"concat", {x.axis}}; },
          [](const op::Reduce& x) {
            return HostOp{"reduce", {x.axes.begin(), x.axes.end()}, info(x.combiner).name};
          },
          [](const op::Scan& x) { return HostOp{"scan", {x.axis}, info(x.combiner).name}; },
          [](const op::Contraction& x) { return host_op_of(x.spec->convolution); },
          [](const op::Input&) { return HostOp{"input"}; },
          // A host graph has no other ops.
          [](const auto&) { return HostOp(); },
      },
      op);
}

}  // namespace

void write_host_graph(const Graph& graph, v1::Host& message) {
  SizeTable table(*message.mutable_sizes());
  for (const Node& node : graph.nodes) {
    v1::Host::Node& written = *message.add_nodes();
    HostOp op = host_op_of(node.op);
    written.set_op(std::string(op.name));
    written.set_combiner(std::string(op.combiner));
    written.set_data(std::move(op.data));
    written.set_dtype(static_cast<v1::DType>(node.type.dtype));
    table.sizes(node.type.shape, *written.mutable_shape());
    table.sizes(op.arguments, *written.mutable_arguments());
    for (const NodeId operand : node.operands) written.add_operands(operand);
  }
  for (const Output& output : graph.outputs) message.add_outputs(output.node);
}

}  // namespace kfuse
