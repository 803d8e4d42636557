// The order in which jobs get a worker.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/tenant.h"

namespace kfuse {

class Job;

// The request that a job is a part of.
struct JobOrigin {
  std::string name_space;
  std::chrono::steady_clock::time_point arrival;
};

struct QueuedJob {
  std::weak_ptr<Job> job;
  JobOrigin origin;
};

// Start-time fair queueing: the namespace that has had least of the workers' time goes next, and
// within it the oldest request. Time that a namespace did not ask for is not saved up. For one
// thread at a time.
class JobQueue {
 public:
  using Duration = std::chrono::steady_clock::duration;

  struct Load {
    int64_t waiting_jobs = 0;
    Duration worker_time{};  // So far.
  };

  void add(QueuedJob job);
  std::optional<QueuedJob> take();
  void charge(const std::string& name_space, Duration time);

  bool is_empty() const;
  // Whether others wait, and this namespace would go before them if only it had a job.
  bool is_owed_a_turn(const std::string& name_space) const;
  ByNamespace<Load> load() const;

 private:
  struct Lane {
    std::multimap<std::chrono::steady_clock::time_point, std::weak_ptr<Job>> jobs;
    Duration virtual_time{};
    Duration worker_time{};
  };

  ByNamespace<Lane>::const_iterator next_lane() const;

  ByNamespace<Lane> lanes_;
  Duration virtual_now_{};  // The virtual time at which the latest job started.
};

}  // namespace kfuse
