// Carries the messages of worker.proto between a server and a worker, over a socket.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>

#include "server/worker.pb.h"

namespace kfuse {

// Returns once the socket may be ready for these events of poll(2). An error ends the transfer.
using AwaitSocket = absl::FunctionRef<absl::Status(short events)>;

// Both give UNAVAILABLE if the peer has gone. A message is serialised as it is sent, in blocks. It
// is received whole and unparsed, since protobuf would grow a large field of a stream by doubling.
absl::Status send_message(int socket, const google::protobuf::MessageLite& message,
                          AwaitSocket await);
absl::StatusOr<std::string> receive_message(int socket, AwaitSocket await);

// The answer that was received, or else the error that it reports.
absl::StatusOr<worker::Answer> unpack_answer(const std::string& bytes);

// The main loop of a worker, whose standard input is the socket. Returns when its server has gone.
void serve_messages(absl::FunctionRef<absl::StatusOr<worker::Answer>(worker::Request)> answer);

}  // namespace kfuse
