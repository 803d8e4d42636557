// Plans fusion: divides a graph into groups, and records each as a recipe.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <variant>
#include <vector>

#include "compiler/cost/target.h"
#include "compiler/fusion/recipe.h"

namespace kfuse {

// Two anchors that share a tensor, and why they are in different groups.
struct Refusal {
  NodeId first;
  NodeId second;
  std::string reason;
};

struct FusionPlan {
  // In an order in which they can run: a group's recipe, or the node of an external step.
  std::vector<std::variant<Recipe, NodeId>> steps;
  std::vector<Refusal> refusals;
};

// `graph` has been through assign_storage().
absl::StatusOr<FusionPlan> plan_fusion(const Graph& graph, const Target& target = {});

}  // namespace kfuse
