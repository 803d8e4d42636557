#include "server/messages.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <utility>

#include "support/status.h"

namespace kfuse {
namespace {

// `step` moves some of the bytes from the offset that it is given, as send and recv do.
absl::Status transfer(size_t size, short events, AwaitSocket await,
                      absl::FunctionRef<ssize_t(size_t)> step) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = step(done);
    if (count > 0) {
      done += count;
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      KFUSE_RETURN_IF_ERROR(await(events));
    } else {
      return unavailable("the peer has gone");
    }
  }
  return absl::OkStatus();
}

absl::Status receive_bytes(int socket, void* data, size_t size, AwaitSocket await) {
  return transfer(size, POLLIN, await, [&](size_t done) {
    return recv(socket, static_cast<char*>(data) + done, size - done, MSG_DONTWAIT);
  });
}

// A stream of protobuf's can report only that it failed. This one keeps why.
class SocketWriter final : public google::protobuf::io::CopyingOutputStream {
 public:
  SocketWriter(int socket, AwaitSocket await) : socket_(socket), await_(await) {}

  bool Write(const void* data, int size) override {
    if (!status_.ok()) return false;
    status_ = transfer(size, POLLOUT, await_, [&](size_t done) {
      return send(socket_, static_cast<const char*>(data) + done, size - done,
                  MSG_DONTWAIT | MSG_NOSIGNAL);
    });
    return status_.ok();
  }

  absl::Status error() const {
    return status_.ok() ? internal_error("a message passes protobuf's limit of 2 GiB") : status_;
  }

 private:
  int socket_;
  AwaitSocket await_;
  absl::Status status_;
};

absl::StatusOr<worker::Request> receive_request(AwaitSocket await) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, receive_message(STDIN_FILENO, await));
  worker::Request request;
  if (!request.ParseFromString(bytes)) return internal_error("the server's request is malformed");
  return request;
}

worker::Answer pack_answer(absl::StatusOr<worker::Answer> answer) {
  if (answer.ok()) return *std::move(answer);
  worker::Answer packed;
  packed.mutable_failure()->set_code(answer.status().raw_code());
  packed.mutable_failure()->set_message(std::string(answer.status().message()));
  return packed;
}

}  // namespace

// The message's size goes first.
absl::Status send_message(int socket, const google::protobuf::MessageLite& message,
                          AwaitSocket await) {
  constexpr int kBlockBytes = 64 << 10;
  SocketWriter writer(socket, await);
  google::protobuf::io::CopyingOutputStreamAdaptor stream(&writer, kBlockBytes);
  const uint64_t size = message.ByteSizeLong();
  const bool is_sent = writer.Write(&size, sizeof size) &&
                       message.SerializeToZeroCopyStream(&stream) && stream.Flush();
  return is_sent ? absl::OkStatus() : writer.error();
}

absl::StatusOr<std::string> receive_message(int socket, AwaitSocket await) {
  uint64_t size = 0;
  KFUSE_RETURN_IF_ERROR(receive_bytes(socket, &size, sizeof size, await));
  std::string bytes(size, '\0');
  KFUSE_RETURN_IF_ERROR(receive_bytes(socket, bytes.data(), size, await));
  return bytes;
}

absl::StatusOr<worker::Answer> unpack_answer(const std::string& bytes) {
  worker::Answer answer;
  if (!answer.ParseFromString(bytes)) return internal_error("a worker's answer is malformed");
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
    absl::StatusOr<worker::Request> request = receive_request(await);
    if (!request.ok()) return;
    const worker::Answer packed = pack_answer(answer(*std::move(request)));
    if (!send_message(STDIN_FILENO, packed, await).ok()) return;
  }
}

}  // namespace kfuse
