// From a group's recipe to the steps that perform it.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/fusion/recipe.h"
#include "compiler/program/program.h"
#include "support/stage_times.h"

namespace kfuse {

// Launches, or for a group that only fills and copies, memsets and memcpys, unless it stores
// one of the `heirs`, as only a kernel may write to an input. A buffer that only
// these steps know is named by a Store of nothing, which is added to `graph`.
absl::StatusOr<std::vector<Step>> fused_steps(Graph& graph, const Recipe& recipe,
                                              const absl::flat_hash_map<NodeId, NodeId>& heirs,
                                              const Target& target, Numerics numerics,
                                              StageTimes& times);

}  // namespace kfuse
