#include "compiler/fusion/merge_queue.h"

namespace kfuse {

MergeQueue::MergeQueue(std::span<MergeCandidate> candidates, NodeId node_count)
    : candidates_(candidates), is_queued_(candidates.size()), by_group_(node_count) {
  for (int k = 0; k < std::ssize(candidates); ++k) {
    by_group_[candidates[k].first].push_back(k);
    by_group_[candidates[k].second].push_back(k);
  }
}

void MergeQueue::refill(Ranking ranking) {
  for (int k = 0; k < std::ssize(candidates_); ++k) update(k, ranking);
}

MergeCandidate* MergeQueue::take(Ranking ranking) {
  while (!queue_.empty()) {
    const MergeRank rank = queue_.top().first;
    const int position = -queue_.top().second;
    queue_.pop();
    MergeCandidate& candidate = candidates_[position];
    if (!is_queued_[position] || candidate.rank != rank) continue;
    update(position, ranking);
    if (!is_queued_[position] || candidate.rank != rank) continue;
    is_queued_[position] = false;
    return &candidate;
  }
  return nullptr;
}

// The host's own candidates are ranked again when their turn comes. Any that has gained by the
// merge has gained a link of the guest's, whose candidate then stands for it.
void MergeQueue::note_merge(NodeId host, NodeId guest, Ranking ranking) {
  for (const int position : std::exchange(by_group_[guest], {})) {
    update(position, ranking);
    if (is_queued_[position]) by_group_[host].push_back(position);
  }
}

void MergeQueue::update(int position, Ranking ranking) {
  MergeCandidate& candidate = candidates_[position];
  const std::optional<MergeRank> rank = ranking(candidate);
  if (rank && (!is_queued_[position] || candidate.rank != *rank)) {
    candidate.rank = *rank;
    queue_.emplace(*rank, -position);
  }
  is_queued_[position] = rank.has_value();
}

}  // namespace kfuse
