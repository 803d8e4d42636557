#include "server/worker.h"

#include <absl/time/time.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "server/error_marks.h"
#include "support/status.h"

namespace kfuse {
namespace {

// `ending` is what reap() says. A signal from outside is no fault of the job.
bool was_ended_by_another(std::string_view ending) {
  return ending.starts_with(fmt::format("signal {} ", SIGKILL)) ||
         ending.starts_with(fmt::format("signal {} ", SIGTERM));
}

}  // namespace

Worker::~Worker() {
  if (socket_.is_open()) kill_process();
}

absl::StatusOr<std::string> Worker::ask(const worker::Request& request,
                                        absl::FunctionRef<bool()> is_wanted) {
  constexpr int kTickMilliseconds = 20;
  if (socket_.is_open() && died_idle()) kill_process();
  if (!socket_.is_open()) {
    if (const absl::Status started = start(); !started.ok()) {
      return kWorthRetrying.on(internal_error("no compile worker: {}", message_of(started)));
    }
  }
  const auto started = std::chrono::steady_clock::now();
  const auto await = [&](short events) {
    pollfd socket{.fd = socket_.number(), .events = events};
    if (poll(&socket, 1, kTickMilliseconds) > 0) return absl::OkStatus();
    return is_wanted() ? kWorthRemembering.on(check_limits(started))
                       : absl::CancelledError("nobody wants the answer");
  };
  const absl::Status sent = send_message(socket_.number(), request, await);
  absl::StatusOr<std::string> answer = sent.ok() ? receive_message(socket_.number(), await) : sent;
  if (answer.ok()) return answer;
  const std::string ending = kill_process();
  if (!absl::IsUnavailable(answer.status())) return answer;
  const absl::Status crash = internal_error("a compile worker ended with {}", ending);
  return was_ended_by_another(ending) ? crash : kWorthRemembering.on(crash);
}

bool Worker::refresh() {
  // malloc keeps much of what a large graph took.
  constexpr int64_t kMaxIdleMemory = int64_t{128} << 20;
  if (socket_.is_open() && (died_idle() || private_memory(process_) > kMaxIdleMemory))
    kill_process();
  return socket_.is_open() || start().ok();
}

absl::Status Worker::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return system_failure("create a socket");
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  KFUSE_ASSIGN_OR_RETURN(process_, spawn(options_.command, theirs.number(), STDERR_FILENO));
  socket_ = std::move(ours);
  return absl::OkStatus();
}

absl::Status Worker::check_limits(std::chrono::steady_clock::time_point started) const {
  if (std::chrono::steady_clock::now() - started > options_.deadline) {
    return resource_exhausted("the compile passed the limit on time (--compile-timeout), {}",
                              absl::FormatDuration(absl::FromChrono(options_.deadline)));
  }
  if (private_memory(process_) > options_.memory) {
    return resource_exhausted("the compile passed the limit on memory (--worker-memory), {} bytes",
                              options_.memory);
  }
  return absl::OkStatus();
}

// An idle worker says nothing, so any event on its socket is its end.
bool Worker::died_idle() const {
  pollfd events{.fd = socket_.number(), .events = POLLIN};
  return poll(&events, 1, 0) > 0;
}

std::string Worker::kill_process() {
  kill(process_, SIGKILL);
  socket_ = {};
  return reap(process_);
}

}  // namespace kfuse
