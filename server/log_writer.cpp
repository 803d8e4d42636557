#include "server/log_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

namespace kfuse {
namespace {

constexpr size_t kMaxBacklog = size_t{4} << 20;

bool is_writable(int milliseconds) {
  pollfd output{.fd = STDERR_FILENO, .events = POLLOUT};
  return poll(&output, 1, milliseconds) > 0;
}

void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.size());
    if (count > 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      is_writable(-1);
    } else {
      return;
    }
  }
}

class LogWriter {
 public:
  // Never destroyed, as its thread may be stuck in a write when the process ends.
  static LogWriter& get() {
    static auto& writer = *new LogWriter;
    return writer;
  }

  // The caller writes its own line if that cannot block, so that a call is in the log before it is
  // answered. A pipe that is writable has room for PIPE_BUF bytes.
  void add(const std::string& line) {
    std::unique_lock lock(mutex_);
    if (is_idle() && line.size() <= PIPE_BUF && is_writable(0)) return write_unlocked(line, lock);
    if (backlog_.size() + line.size() > kMaxBacklog) {
      ++dropped_;
      return;
    }
    backlog_ += line;
    changed_.notify_all();
  }

  int64_t dropped() {
    const std::lock_guard lock(mutex_);
    return dropped_;
  }

  void flush(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&] { return is_idle(); });
  }

 private:
  LogWriter() {
    std::thread([this] {
      std::unique_lock lock(mutex_);
      while (true) {
        changed_.wait(lock, [&] { return !is_writing_ && !backlog_.empty(); });
        write_unlocked(std::exchange(backlog_, {}), lock);
        changed_.notify_all();
      }
    }).detach();
  }

  bool is_idle() const { return !is_writing_ && backlog_.empty(); }

  void write_unlocked(const std::string& text, std::unique_lock<std::mutex>& lock) {
    is_writing_ = true;
    lock.unlock();
    write_all(text);
    lock.lock();
    is_writing_ = false;
    if (!backlog_.empty()) changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string backlog_;
  bool is_writing_ = false;
  int64_t dropped_ = 0;
};

}  // namespace

void write_log_line(std::string line) { LogWriter::get().add(std::move(line) + '\n'); }

int64_t dropped_log_lines() { return LogWriter::get().dropped(); }

void flush_log(std::chrono::milliseconds limit) { LogWriter::get().flush(limit); }

}  // namespace kfuse
