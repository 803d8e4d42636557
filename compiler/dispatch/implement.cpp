#include "compiler/dispatch/implement.h"

#include <algorithm>

#include "compiler/dispatch/expansions.h"
#include "compiler/dispatch/host_steps.h"
#include "compiler/ops/contractions.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Copies the graph, and changes the nodes of each decided op on the way.
class Implementer {
 public:
  Implementer(const SourceGraph& source, const Conversion& conversion)
      : source_(source),
        conversion_(conversion),
        graph_(conversion.graph),
        builder_(graph_.symbols, graph_.size()) {}

  absl::StatusOr<Graph> run(std::span<const Decision> decisions) && {
    for (const Decision& decision : decisions) {
      const absl::Status status = attempt([&] { apply(decision.op, decision.offers.front()); });
      KFUSE_RETURN_IF_ERROR(with_context(status, decision.description));
    }
    KFUSE_RETURN_IF_ERROR(attempt([&] { copy_until(graph_.size()); }));
    std::vector<Output> outputs = graph_.outputs;
    for (Output& output : outputs) output.node = copies_[output.node];
    if (is_on_host_.empty()) return std::move(builder_).finish(std::move(outputs));
    Graph graph = builder_.graph();
    graph.outputs = std::move(outputs);
    is_on_host_.resize(graph.size());
    return gather_host_steps(graph, is_on_host_);
  }

 private:
  NodeId next() const { return static_cast<NodeId>(copies_.size()); }
  Value copy_of(NodeId id) { return {builder_, copies_[id]}; }

  void copy_until(NodeId end) {
    while (next() < end) {
      Node node = graph_[next()];
      for (NodeId& operand : node.operands) operand = copies_[operand];
      copies_.push_back(builder_.add(std::move(node)).id());
    }
  }

  void apply(int op, const Offer& offer) {
    const Conversion::Op& added = conversion_.ops[op];
    copy_until(added.first);
    if (offer.performer == Performer::kFramework) return hand_to_framework(op);
    if (offer.performer == Performer::kHost) {
      // The evaluator computes each op in f64, so no place needs a cast.
      is_on_host_.resize(builder_.graph().size(), false);
      copy_until(added.end);
      return is_on_host_.resize(builder_.graph().size(), true);
    }
    while (next() < added.end) {
      const Node& node = graph_[next()];
      if (node.is<op::External>()) {
        const Value result = contract(node, graph_[next() + 1].type, offer);
        copies_.insert(copies_.end(), 2, result.id());
      } else if (offer.place.precision == DType::kF64 && node.does_arithmetic() &&
                 is_float(graph_[node.operands[0]].type.dtype)) {
        copies_.push_back(in_f64(node).id());
      } else {
        copy_until(next() + 1);  // Kernels compute 16-bit floats in f32 as it is.
      }
    }
  }

  // The op's primitives are copied too, since later ops may share some. The rest are dead.
  void hand_to_framework(int op) {
    const Conversion::Op& added = conversion_.ops[op];
    copy_until(added.end);
    const std::vector<NodeId> results =
        leave_to_framework(builder_, source_.nodes[op], "dispatch chose the framework's own op",
                           [&](ValueId id) -> Conversion::Value {
                             const auto [node, strides] = conversion_.values[id];
                             return {copies_[node], strides};
                           });
    for (int k = 0; k < std::ssize(results); ++k) {
      const NodeId node = conversion_.values[added.first_result + k].node;
      if (node >= added.first) copies_[node] = results[k];
    }
  }

  Value in_f64(Node node) {
    const DType written = node.type.dtype;
    for (NodeId& operand : node.operands) {
      const Value x = copy_of(operand);
      operand = (is_float(x.dtype()) ? cast(x, DType::kF64) : x).id();
    }
    if (is_float(written)) node.type.dtype = DType::kF64;
    return cast(builder_.add(std::move(node)), written);
  }

  // Casts the elements themselves, and not a view of them, which may repeat each many times and
  // would hide a transpose from cuBLAS.
  Value operand_in(NodeId id, DType dtype) {
    const Value x = copy_of(id);
    const Node node = builder_[x.id()];
    if (x.dtype() == dtype || !node.is<op::View>()) return cast(x, dtype);
    const Value base(builder_, node.operands[0]);
    if (estimate(volume(base.shape())) > estimate(volume(x.shape()))) return cast(x, dtype);
    return view(cast(base, dtype), x.shape(), node.as<op::View>()->map);
  }

  Value contract(const Node& node, const Type& result, const Offer& offer) {
    const DType precision = *offer.place.precision;
    const Value first = operand_in(node.operands[0], precision);
    const Value second = operand_in(node.operands[1], precision);
    const auto* convolution = node.as<op::External>()->call->as<Convolution>();
    if (offer.performer == Performer::kKernel) {
      return cast(convolution ? expand_convolution(*convolution, first, second, result.shape,
                                                   offer.place.layout)
                              : expand_product(first, second, result.shape),
                  result.dtype);
    }
    const Type type{bytes_of(result.dtype) > bytes_of(precision) ? result.dtype : precision,
                    result.shape};
    auto& call = products_[{offer.place.allows_tf32, type.dtype, type.shape}];
    if (call == nullptr) call = builtin_call(MatrixProduct{offer.place.allows_tf32}, 2);
    return cast(add_builtin(call, first, second, type), result.dtype);
  }

  const SourceGraph& source_;
  const Conversion& conversion_;
  const Graph& graph_;
  Builder builder_;
  std::vector<NodeId> copies_;
  std::vector<bool> is_on_host_;  // By new id, as far as the host's last op.
  // Products share a call wherever equal operands would make them equal, and so can be merged.
  absl::flat_hash_map<std::tuple<bool, DType, Shape>, std::shared_ptr<const ExternalCall>>
      products_;
};

}  // namespace

absl::StatusOr<Graph> implement(const SourceGraph& source, Conversion conversion,
                                std::span<const Decision> decisions) {
  if (decisions.empty()) return without_dead_code(std::move(conversion.graph));
  return Implementer(source, conversion).run(decisions);
}

}  // namespace kfuse
