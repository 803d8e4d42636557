// What it would cost, in estimated nanoseconds at typical sizes, to bring an op's tensors to a
// place and back.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "compiler/dispatch/place.h"
#include "compiler/ir/graph.h"

namespace kfuse {

double typical_elements(std::span<const Expr> shape);

// Copying a value between the GPU and the host. Nothing for one that is in the plan itself.
double transfer_ns(const Node& node);
// Casting to a wider dtype and back inside a kernel.
double fused_casts_ns(double operations);

// Writing out a product's operands that are computed from narrower ones, as quantised weights are,
// and reading them again. A generated kernel widens them in its registers.
double widening_ns(const Graph& graph, NodeId product);

// Is asked about contractions, by their External nodes, in the graph's order.
class ConversionCosts {
 public:
  explicit ConversionCosts(const Graph& graph) : graph_(graph) {}

  // Casting the operands and the result, and copying operands that BLAS cannot take as they lie.
  double around_cublas(NodeId product, DType precision) const;
  // Reading and writing against the order in which tensors lie.
  double around_convolution(NodeId convolution, Place::Layout layout);

  // Says how a convolution's result will lie.
  void note_channels_last(NodeId convolution) { channels_last_.insert(convolution + 1); }

 private:
  // The axis along which a value's neighbours in memory would lie, or -1 if there is none.
  int innermost_axis(NodeId id);
  int next_innermost_axis() const;

  const Graph& graph_;
  absl::flat_hash_set<NodeId> channels_last_;
  std::vector<int> innermost_axes_;  // Of the nodes so far.
};

}  // namespace kfuse
