#include "server/call_threads.h"

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

namespace kfuse {

CallThreads::CallThreads(int most) : most_(most) {
  const std::lock_guard lock(mutex_);
  add_thread();
}

CallThreads::~CallThreads() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  task_added_.notify_all();
  thread_ended_.wait(lock, [&] { return threads_ == 0; });
}

void CallThreads::run(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (std::ssize(tasks_) > idle_ && threads_ < most_) add_thread();
  task_added_.notify_one();
}

void CallThreads::add_thread() {
  try {
    std::thread([this] { serve(); }).detach();
    ++threads_;
    ++idle_;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the task waits its turn.
  }
}

void CallThreads::serve() {
  // Threads wake in turn, so under a steady load none would ever be idle for long.
  constexpr int kMostIdle = 32;
  constexpr std::chrono::seconds kLongestIdle{10};
  std::unique_lock lock(mutex_);
  while (!tasks_.empty() || idle_ <= kMostIdle) {
    task_added_.wait_for(lock, kLongestIdle, [&] { return !tasks_.empty() || is_stopping_; });
    if (tasks_.empty()) {
      if (is_stopping_ || threads_ > 1) break;
      continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++idle_;
  }
  --idle_;
  --threads_;
  thread_ended_.notify_all();
}

}  // namespace kfuse
