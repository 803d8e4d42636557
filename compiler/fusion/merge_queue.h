// The merges that the planner has yet to try, the one that saves most first.
#pragma once

#include <absl/functional/function_ref.h>

#include <queue>
#include <string>
#include <vector>

#include "compiler/ir/graph.h"

namespace kfuse {

// The greater comes first. Every merge saves one launch, so that is left out.
struct MergeRank {
  // A merge waits if it could bar a better one.
  enum Turn : uint8_t { kLast, kLate, kEarly } turn = kEarly;
  int64_t bytes_saved = 0;

  auto operator<=>(const MergeRank&) const = default;
};

// Two anchors that meet in `link`: one computes it and the other reads it, or both read it.
struct MergeCandidate {
  NodeId first;
  NodeId second;
  NodeId link;
  MergeRank rank;  // The rank of merging the groups that the two are in.
  std::string refusal;
};

class MergeQueue {
 public:
  // A candidate's present rank, or nothing if its anchors are in one group.
  using Ranking = absl::FunctionRef<std::optional<MergeRank>(const MergeCandidate&)>;

  // Among candidates of one rank, the earlier comes first. `candidates` must outlive the queue.
  MergeQueue(std::span<MergeCandidate> candidates, NodeId node_count);

  // Queues each candidate whose anchors are still apart.
  void refill(Ranking ranking);
  // Null once all have been taken.
  MergeCandidate* take(Ranking ranking);
  // Ranks again what the group of `guest` brought into that of `host`. What was refused gets
  // another turn.
  void note_merge(NodeId host, NodeId guest, Ranking ranking);

 private:
  void update(int position, Ranking ranking);

  std::span<MergeCandidate> candidates_;
  std::vector<bool> is_queued_;
  // An entry is stale unless it has its candidate's present rank. Positions are negated.
  std::priority_queue<std::pair<MergeRank, int>> queue_;
  std::vector<std::vector<int>> by_group_;
};

}  // namespace kfuse
