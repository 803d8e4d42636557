#include "server/job_queue.h"

#include <algorithm>
#include <utility>

namespace kfuse {

void JobQueue::add(QueuedJob job) {
  Lane& lane = lanes_[job.origin.name_space];
  lane.virtual_time = std::max(lane.virtual_time, virtual_now_);
  lane.jobs.emplace(job.origin.arrival, std::move(job.job));
}

std::optional<QueuedJob> JobQueue::take() {
  const auto next = next_lane();
  if (next == lanes_.end()) return std::nullopt;
  Lane& lane = lanes_[next->first];
  virtual_now_ = lane.virtual_time;
  const auto oldest = lane.jobs.extract(lane.jobs.begin());
  return QueuedJob{std::move(oldest.mapped()), {next->first, oldest.key()}};
}

void JobQueue::charge(const std::string& name_space, Duration time) {
  Lane& lane = lanes_[name_space];
  lane.virtual_time += time;
  lane.worker_time += time;
}

bool JobQueue::is_empty() const { return next_lane() == lanes_.end(); }

bool JobQueue::is_owed_a_turn(const std::string& name_space) const {
  const auto lane = lanes_.find(name_space);
  const auto next = next_lane();
  return lane != lanes_.end() && next != lanes_.end() &&
         lane->second.virtual_time < next->second.virtual_time;
}

ByNamespace<JobQueue::Load> JobQueue::load() const {
  ByNamespace<Load> loads;
  for (const auto& [name_space, lane] : lanes_) {
    const auto is_wanted = [](const auto& entry) { return !entry.second.expired(); };
    loads[name_space] = {std::ranges::count_if(lane.jobs, is_wanted), lane.worker_time};
  }
  return loads;
}

ByNamespace<JobQueue::Lane>::const_iterator JobQueue::next_lane() const {
  const auto next = std::ranges::min_element(lanes_, {}, [](const auto& entry) {
    return std::pair(entry.second.jobs.empty(), entry.second.virtual_time);
  });
  return next != lanes_.end() && next->second.jobs.empty() ? lanes_.end() : next;
}

}  // namespace kfuse
