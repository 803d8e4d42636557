// Works out on the host what a graph's outputs should be, and how far rounding may move them.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <vector>

#include "compiler/ir/graph.h"
#include "support/matches.h"

namespace kfuse {

// Gives what check_matches() needs of each output. The reference is the graph as written. The error
// bounds hold for every numerics, and for sums in any order. It fails as evaluate_graph() does.
absl::StatusOr<std::vector<Expected>> expect_outputs(const Graph& graph,
                                                     std::span<const Tensor> inputs,
                                                     std::span<const int64_t> symbols);

}  // namespace kfuse
