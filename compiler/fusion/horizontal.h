// Horizontal fusion: groups that need nothing of each other become the parts of one kernel, and so
// share a launch. Their loops need not agree.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "compiler/fusion/group.h"
#include "compiler/fusion/timeline.h"

namespace kfuse {

// `groups` have their returns, and stand at their names. The recipe of one that joins another moves
// to the end of the other's. Gives the names of the steps that are left, in an order that holds no
// more memory than that of `steps` did. Fails only on a fault of the compiler.
absl::StatusOr<std::vector<NodeId>> fuse_horizontally(
    const Graph& graph, const Target& target, std::span<const std::unique_ptr<Group>> groups,
    std::vector<TimedStep> steps);

}  // namespace kfuse
