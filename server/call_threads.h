// The threads on which calls are answered.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace kfuse {

// Each task gets a thread at once, unless there are `most` or the system gives no more: then it
// waits for one. Threads end when they have been idle for a while, all but one. Thread-safe.
class CallThreads {
 public:
  explicit CallThreads(int most);
  CallThreads(const CallThreads&) = delete;
  // Waits for every task.
  ~CallThreads();

  void run(std::function<void()> task);

 private:
  void add_thread();
  void serve();

  const int most_;
  std::mutex mutex_;
  std::condition_variable task_added_;
  std::condition_variable thread_ended_;
  std::deque<std::function<void()>> tasks_;
  int threads_ = 0;
  int idle_ = 0;
  bool is_stopping_ = false;
};

}  // namespace kfuse
