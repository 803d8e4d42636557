// Runs jobs in long-lived child processes, so that a crash or a hang costs one job. It does not
// look into their requests.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/job_queue.h"
#include "server/worker.h"

namespace kfuse {

// The pool calls a job's functions from its own threads, one at a time.
class Job {
 public:
  enum class Turn : uint8_t { kRun, kLater, kNeedless };

  virtual ~Job() = default;

  // A worker is free. After kLater, the job is asked again shortly, and others go meanwhile.
  virtual Turn take_turn() { return Turn::kRun; }
  virtual worker::Request take_request() = 0;
  // Called many times a second while a worker is at it.
  virtual void tick() {}
  // The worker's answer, or why the worker was lost (see Worker::ask). A job whose worker crashed
  // has been given to a second one.
  virtual void finish(absl::StatusOr<worker::Answer> answer) = 0;
};

// The pool owns no job. One that its owners drop leaves the queue, or has its worker killed.
// Thread-safe. Destroying the pool kills its workers.
class WorkerPool {
 public:
  struct Load {
    int64_t workers = 0;
    int64_t busy_workers = 0;
    int64_t lost_workers = 0;  // So far, to a crash or a limit.
    ByNamespace<JobQueue::Load> namespaces;
  };

  WorkerPool(WorkerOptions options, int workers);

  void submit(std::weak_ptr<Job> job, JobOrigin origin);

  const WorkerOptions& options() const { return options_; }
  Load load();
  // False while no worker's process can be started.
  bool has_workers() const { return missing_workers_ < std::ssize(drivers_); }

 private:
  using Clock = std::chrono::steady_clock;
  struct Postponed {
    QueuedJob queued;
    Clock::time_point due;
  };

  void drive_worker(const std::stop_token& stop);
  std::optional<QueuedJob> next_job(const std::stop_token& stop);
  bool run(const QueuedJob& queued, Worker& worker, const std::stop_token& stop);
  std::optional<worker::Request> offer_turn(const QueuedJob& queued);
  void await_sequel(const std::string& name_space, const std::stop_token& stop);

  const WorkerOptions options_;
  std::atomic<int64_t> busy_workers_ = 0;
  std::atomic<int64_t> lost_workers_ = 0;
  std::atomic<int64_t> missing_workers_ = 0;

  std::mutex mutex_;
  std::condition_variable_any job_added_;
  JobQueue queue_;
  std::deque<Postponed> postponed_;

  std::vector<std::jthread> drivers_;  // One a worker. Last, so that they stop first.
};

}  // namespace kfuse
