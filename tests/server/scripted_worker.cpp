// A worker for the pool's tests: it does as a request says, and echoes any other.

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "server/messages.h"
#include "support/status.h"

namespace {

kfuse::worker::Answer answer_with(const std::string& text) {
  kfuse::worker::Answer answer;
  answer.set_binaries(text);
  return answer;
}

}  // namespace

int main() {
  using kfuse::worker::Answer, kfuse::worker::Request;
  std::string hoard;
  kfuse::serve_messages([&](const Request& request) -> absl::StatusOr<Answer> {
    const std::string& order = request.compile_request();
    if (order == "pid") return answer_with(std::to_string(getpid()));
    if (order == "refuse") return kfuse::invalid_argument("refused");
    if (order == "break off") send(STDIN_FILENO, "\x7f", 1, 0);  // One byte of a size.
    if (order == "die" || order == "break off") raise(SIGKILL);
    if (order.starts_with("grow")) hoard.assign(size_t{160} << 20, 'x');
    if (order.ends_with("hang")) pause();
    return answer_with(order);
  });
}
