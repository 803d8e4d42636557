// Joins each step of a program to the nodes that it computes, and counts the bytes that it moves.
#pragma once

#include <string>
#include <vector>

#include "compiler/pipeline.h"

namespace kfuse {

// It points into the program and the trace that it was made from.
struct StepSummary {
  const Step* step;
  // Null for a step that is not a fused group.
  const Recipe* recipe = nullptr;
  // "kernel", "memset", ...
  std::string kind;
  // Sorted. A cheap node may be computed by several steps.
  std::vector<NodeId> nodes;
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  // Each element that is read or written counts once, as it would behind an ideal cache.
  Expr bytes;
};

std::vector<StepSummary> summarise_steps(const Program& program, const Trace& trace);

// What a graph would cost if each primitive ran by itself. Views and fills are free, unless they
// are outputs.
struct UnfusedCost {
  int steps = 0;
  Expr bytes;
};

UnfusedCost unfused_cost(const Graph& graph);

}  // namespace kfuse
