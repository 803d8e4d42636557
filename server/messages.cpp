#include "server/messages.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <utility>

#include "support/status.h"

namespace kfuse {
namespace {

namespace io = google::protobuf::io;

constexpr int kBlockBytes = 64 << 10;

// A socket as a stream of protobuf's, which can report only that it failed. This one keeps why.
class SocketStream final : public io::CopyingInputStream, public io::CopyingOutputStream {
 public:
  SocketStream(int socket, AwaitSocket await) : socket_(socket), await_(await) {}

  int Read(void* bytes, int size) override {
    return transfer(POLLIN, [&] { return recv(socket_, bytes, size, MSG_DONTWAIT); });
  }

  bool Write(const void* bytes, int size) override {
    for (int done = 0; done < size && status_.ok();) {
      done += transfer(POLLOUT, [&] {
        return send(socket_, static_cast<const char*>(bytes) + done, size - done,
                    MSG_DONTWAIT | MSG_NOSIGNAL);
      });
    }
    return status_.ok();
  }

  absl::Status error() const {
    return status_.ok() ? internal_error("a worker's message is malformed or too large") : status_;
  }

 private:
  // Repeats a send or a recv until it moves some bytes. Returns their count, or -1.
  int transfer(short events, absl::FunctionRef<ssize_t()> step) {
    while (status_.ok()) {
      const ssize_t count = step();
      if (count > 0) return static_cast<int>(count);
      const bool must_wait = count < 0 && (errno == EAGAIN || errno == EINTR);
      status_ = must_wait ? await_(events) : unavailable("the peer has gone");
    }
    return -1;
  }

  int socket_;
  AwaitSocket await_;
  absl::Status status_;
};

worker::Answer pack_answer(absl::StatusOr<worker::Answer> answer) {
  if (answer.ok()) return *std::move(answer);
  worker::Answer packed;
  packed.mutable_failure()->set_code(answer.status().raw_code());
  packed.mutable_failure()->set_message(std::string(answer.status().message()));
  return packed;
}

}  // namespace

absl::Status send_message(int socket, const google::protobuf::MessageLite& message,
                          AwaitSocket await) {
  SocketStream stream(socket, await);
  io::CopyingOutputStreamAdaptor output(&stream, kBlockBytes);
  const bool is_sent =
      google::protobuf::util::SerializeDelimitedToZeroCopyStream(message, &output) &&
      output.Flush();
  return is_sent ? absl::OkStatus() : stream.error();
}

absl::Status receive_message(int socket, google::protobuf::MessageLite& message,
                             AwaitSocket await) {
  SocketStream stream(socket, await);
  io::CopyingInputStreamAdaptor input(&stream, kBlockBytes);
  const bool is_received =
      google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &input, nullptr);
  return is_received ? absl::OkStatus() : stream.error();
}

absl::StatusOr<worker::Answer> unpack_answer(worker::Answer answer) {
  if (!answer.has_failure()) return answer;
  const worker::Failure& failure = answer.failure();
  return absl::Status(static_cast<absl::StatusCode>(failure.code()), failure.message());
}

void serve_messages(absl::FunctionRef<absl::StatusOr<worker::Answer>(worker::Request)> answer) {
  // The end of the socket stops an idle worker, and this a busy one.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // When memory runs out, the kernel is to kill a worker and not the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  const auto await = [](short events) {
    pollfd socket{.fd = STDIN_FILENO, .events = events};
    poll(&socket, 1, -1);
    return absl::OkStatus();
  };
  while (true) {
    worker::Request request;
    if (!receive_message(STDIN_FILENO, request, await).ok()) return;
    const worker::Answer packed = pack_answer(answer(std::move(request)));
    if (!send_message(STDIN_FILENO, packed, await).ok()) return;
  }
}

}  // namespace kfuse
