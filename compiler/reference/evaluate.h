// The reference evaluator: runs a graph one op at a time, as plainly as possible. It is the oracle
// that kernels are held to, and it folds constants.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace kfuse {

enum class Precision {
  // Each op computes in float64 and rounds to its own dtype.
  kAsWritten,
  // Every float is a float64 throughout, outputs included: the truth that errors are measured from.
  kFloat64,
};

// Takes and returns row-major tensors, whatever strides the graph states. Symbols get their values
// from the inputs' shapes. Fails if an input does not fit the graph, or the graph has external
// steps other than calls of cuBLAS.
absl::StatusOr<std::vector<Tensor>> evaluate_graph(const Graph& graph,
                                                   std::span<const Tensor> inputs,
                                                   Precision precision = Precision::kAsWritten);

// An observer is shown the value of each node but the inputs, in order, with those of its operands.
// For the result of an external step, they are that step's operands.
using NodeObserver =
    std::function<void(NodeId id, std::span<const Tensor* const> operands, const Tensor& value)>;

// The same, given each symbol's value.
absl::StatusOr<std::vector<Tensor>> evaluate_graph(const Graph& graph,
                                                   std::span<const Tensor> inputs,
                                                   std::span<const int64_t> symbols,
                                                   Precision precision = Precision::kAsWritten,
                                                   const NodeObserver& observe = nullptr);

// The values of the symbols that are the sizes of these inputs, and the least of any other.
std::vector<int64_t> bind_symbols(const Graph& graph, std::span<const Tensor> inputs);

// The value of a node that is neither an input nor external, given the values of its operands.
// Fails with OUT_OF_RANGE on a gather's bad index.
absl::StatusOr<Tensor> evaluate_node(const Node& node, std::span<const Tensor* const> operands,
                                     std::span<const int64_t> symbols, Precision precision);

// The Contraction that has the value of this result of a call of cuBLAS.
Node product_behind(const Graph& graph, NodeId result);

}  // namespace kfuse
