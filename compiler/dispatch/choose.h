// Gives each of a graph's ops the cheapest implementation that the request's places allow. For a
// contraction on the GPU it only says which are permitted: see choose_contractions().
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <vector>

#include "compiler/cost/decision.h"
#include "compiler/cost/target.h"
#include "compiler/dialects/convert.h"

namespace kfuse {

struct OpDecision : Decision {
  int op;  // A position among the source's nodes.
  // What the op's contractions may yet become. If there is nothing, the first offer is taken.
  std::vector<Implementation> permitted;
};

// In the order of the ops. An op with no decision stays as it was converted: it is external
// already, or adds nothing, or its one candidate is to be fused as it is. With no `places`, the
// default ones hold. Fails with UNIMPLEMENTED, naming the op and the places, if an op has no
// candidate.
absl::StatusOr<std::vector<OpDecision>> choose_implementations(const SourceGraph& source,
                                                               const Conversion& conversion,
                                                               std::span<const Place> places,
                                                               const Target& target);

}  // namespace kfuse
