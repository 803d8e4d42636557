#include "server/worker_pool.h"

#include <algorithm>
#include <utility>

namespace kfuse {
namespace {

constexpr std::chrono::milliseconds kPostponement{25};
constexpr std::chrono::milliseconds kLongestWaitForSequel{50};
// How often an idle driver looks after its worker.
constexpr std::chrono::seconds kUpkeepInterval{1};

}  // namespace

WorkerPool::WorkerPool(WorkerOptions options, int workers) : options_(std::move(options)) {
  for (int i = 0; i < workers; ++i) {
    drivers_.emplace_back([this](const std::stop_token& stop) { drive_worker(stop); });
  }
}

void WorkerPool::submit(std::weak_ptr<Job> job, JobOrigin origin) {
  const std::lock_guard lock(mutex_);
  queue_.add({std::move(job), std::move(origin)});
  job_added_.notify_all();
}

WorkerPool::Load WorkerPool::load() {
  const std::lock_guard lock(mutex_);
  Load load{std::ssize(drivers_), busy_workers_, lost_workers_, queue_.load()};
  for (const auto& [queued, due] : postponed_) {
    if (!queued.job.expired()) ++load.namespaces[queued.origin.name_space].waiting_jobs;
  }
  return load;
}

void WorkerPool::drive_worker(const std::stop_token& stop) {
  Worker worker(options_);
  int missing = 0;
  std::optional<std::string> last_served;
  while (!stop.stop_requested()) {
    const int was_missing = std::exchange(missing, worker.refresh() ? 0 : 1);
    missing_workers_ += missing - was_missing;
    if (last_served) await_sequel(*std::exchange(last_served, std::nullopt), stop);
    if (const std::optional<QueuedJob> queued = next_job(stop)) {
      if (run(*queued, worker, stop)) last_served = queued->origin.name_space;
    }
  }
}

std::optional<QueuedJob> WorkerPool::next_job(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const size_t postponed = postponed_.size();
  const Clock::time_point wake = postponed > 0 ? postponed_[0].due : Clock::now() + kUpkeepInterval;
  job_added_.wait_until(lock, stop, wake,
                        [&] { return !queue_.is_empty() || postponed_.size() > postponed; });
  for (; !postponed_.empty() && postponed_[0].due <= Clock::now(); postponed_.pop_front()) {
    queue_.add(std::move(postponed_[0].queued));
  }
  return stop.stop_requested() ? std::nullopt : queue_.take();
}

// Returns whether the job needed the worker.
bool WorkerPool::run(const QueuedJob& queued, Worker& worker, const std::stop_token& stop) {
  std::optional<worker::Request> request = offer_turn(queued);
  if (!request) return false;
  // Time is charged as it passes, so that a long job counts before it ends.
  auto charge = [&, since = Clock::now()]() mutable {
    const std::lock_guard lock(mutex_);
    const Clock::time_point before = std::exchange(since, Clock::now());
    queue_.charge(queued.origin.name_space, since - before);
  };
  const auto ask = [&] {
    absl::StatusOr<std::string> packed = worker.ask(*request, [&] {
      charge();
      if (const auto owned = queued.job.lock()) owned->tick();
      return !queued.job.expired() && !stop.stop_requested();
    });
    if (!packed.ok() && !absl::IsCancelled(packed.status())) ++lost_workers_;
    return packed;
  };
  ++busy_workers_;
  absl::StatusOr<std::string> packed = ask();
  if (absl::IsInternal(packed.status())) packed = ask();
  --busy_workers_;
  request.reset();  // A large request makes way for its answer's parsed form.
  charge();
  if (const auto owned = queued.job.lock()) {
    // The bytes are freed before the job's owner goes on.
    absl::StatusOr<worker::Answer> answer =
        packed.ok() ? unpack_answer(std::exchange(*packed, {})) : packed.status();
    owned->finish(std::move(answer));
  }
  return true;
}

std::optional<worker::Request> WorkerPool::offer_turn(const QueuedJob& queued) {
  const std::shared_ptr<Job> owned = queued.job.lock();
  const Job::Turn turn = owned == nullptr ? Job::Turn::kNeedless : owned->take_turn();
  if (turn == Job::Turn::kRun) return owned->take_request();
  if (turn == Job::Turn::kLater) {
    const std::lock_guard lock(mutex_);
    postponed_.push_back({queued, Clock::now() + kPostponement});
    job_added_.notify_all();  // This thread may be busy when the job is due.
  }
  return std::nullopt;
}

// A plan's kernels are submitted a moment after its draft ends. Were the worker given away in that
// moment, a small request would wait for a second long job of another namespace.
void WorkerPool::await_sequel(const std::string& name_space, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const Clock::time_point start = Clock::now();
  job_added_.wait_for(lock, stop, kLongestWaitForSequel,
                      [&] { return !queue_.is_owed_a_turn(name_space); });
  queue_.charge(name_space, Clock::now() - start);
}

}  // namespace kfuse
