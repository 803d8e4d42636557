// A group that is being planned: its pattern, and the recipe that led to it.
#pragma once

#include <optional>
#include <vector>

#include "compiler/cost/target.h"
#include "compiler/fusion/pattern.h"
#include "compiler/fusion/recipe.h"

namespace kfuse {

struct Group {
  NodeId name;  // The name of its pattern in its recipe.
  Pattern pattern;
  Recipe recipe;
  bool is_crossed = false;     // See find_crossed_merge().
  bool updates_input = false;  // It stores one of find_aliased_outputs().
};

// The first half of planning. Chooses the *anchors*, the nodes that get a nest of their own, and
// inlines every other node into its readers. Returns each anchor's group, at the anchor's id.
absl::StatusOr<std::vector<std::unique_ptr<Group>>> find_anchors(const Graph& graph,
                                                                 const Target& target);

// A way to run `guest` in the loops of `host`.
struct Merge {
  // If the link is not passed in a register but computed twice: the instruction for that, and its
  // pattern after it. The rest holds for that pattern.
  std::optional<std::pair<recipe::Copy, Pattern>> copy;
  std::vector<AxisStep> steps;
  Relooping relooping;
  bool is_crossed = false;  // See find_crossed_merge().
};

// Finds a merge in which both groups meet each element of `link`, a node that each reads or
// computes, in the same iteration, or else both compute it. A refusal is an error, whose message is
// the reason.
absl::StatusOr<Merge> find_merge(const Group& host, const Group& guest, NodeId link,
                                 const Target& target);

// The same for a guest whose reductions run over the rows of the host, or over short stretches of
// them. Such a group's reductions no longer all run along its rows, so it is fit for no merge but
// more of this kind, as their host.
absl::StatusOr<Merge> find_crossed_merge(const Group& host, const Group& guest, NodeId link);

// Makes the merge, and records it in the host's recipe.
absl::Status absorb(Group& host, Group guest, Merge merge);

}  // namespace kfuse
