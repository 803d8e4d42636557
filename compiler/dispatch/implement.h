// Rewrites a converted graph as dispatch has decided.
#pragma once

#include <absl/status/statusor.h>

#include <span>

#include "compiler/dispatch/choose.h"

namespace kfuse {

// Afterwards the host's nodes are in steps, and each contraction that is left lists what may
// perform it. Casts stand around the ops that need them, for the passes to fuse or cancel.
absl::StatusOr<Graph> implement(const SourceGraph& source, Conversion conversion,
                                std::span<const OpDecision> decisions);

}  // namespace kfuse
