// One place in the pool of workers, and the process that fills it.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <string>

#include "server/messages.h"
#include "support/descriptor.h"
#include "support/process.h"

namespace kfuse {

struct WorkerOptions {
  // A program that calls serve_messages.
  Command command;
  // A worker that passes either limit over one request is killed.
  std::chrono::milliseconds deadline{};
  int64_t memory{};
};

// It must stay on the thread that made it, as the kernel kills a worker when the thread that
// started it ends. `options` must outlive it.
class Worker {
 public:
  explicit Worker(const WorkerOptions& options) : options_(options) {}
  Worker(const Worker&) = delete;
  ~Worker();

  // The process's answer, for unpack_answer(). An error means that the process is lost, and
  // the next call has another: RESOURCE_EXHAUSTED for a limit, INTERNAL for a crash, and CANCELLED
  // once `is_wanted`, which is asked many times a second, says no. See error_marks.h for its marks.
  absl::StatusOr<std::string> ask(const worker::Request& request,
                                  absl::FunctionRef<bool()> is_wanted);

  // Readies a process for the next request, in place of one that was lost or has grown. Returns
  // whether there is one. If not, the next request tries again and reports why.
  bool refresh();

 private:
  absl::Status start();
  absl::Status check_limits(std::chrono::steady_clock::time_point started) const;
  bool died_idle() const;
  // Returns how the process ended, which it may have done already.
  std::string kill_process();

  const WorkerOptions& options_;
  Descriptor socket_;  // Open while there is a process.
  pid_t process_ = 0;
};

}  // namespace kfuse
