// What the cost model makes of a launch, in words.
#pragma once

#include <string>

#include "compiler/pipeline.h"

namespace kfuse {

struct LaunchEstimate {
  std::string counts;  // A line with the time, and the counts that led to it.
  // For a kernel's first launch: a line for each candidate schedule that it did not take.
  std::string other_candidates;
};

// `launch` is one of those of `recipe`.
LaunchEstimate explain_estimate(const Graph& graph, const Recipe& recipe, const Launch& launch,
                                const CompileOptions& options);

}  // namespace kfuse
