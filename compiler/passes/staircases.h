// Finds the integer form of positions that were computed in floats, as those of a resize are.
#pragma once

#include <optional>

#include "compiler/ir/graph.h"

namespace kfuse {

// The elements of an i64 node as clamp((a * i + b) // c, low, high), if they are arithmetic on the
// coordinate i of one axis, of a constant size, and each of them has that value.
std::optional<Expr> as_staircase(const Graph& graph, const Node& node);

}  // namespace kfuse
