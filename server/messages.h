// Carries the messages of worker.proto between a server and a worker, over a socket.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "server/worker.pb.h"

namespace kfuse {

// Returns once the socket may be ready for these events of poll(2). An error ends the transfer.
using AwaitSocket = absl::FunctionRef<absl::Status(short events)>;

// Both stream the message, so neither holds its serialised form, and both give UNAVAILABLE if the
// peer has gone. The peers must take turns: a receiver drops any bytes that follow its message.
absl::Status send_message(int socket, const google::protobuf::MessageLite& message,
                          AwaitSocket await);
absl::Status receive_message(int socket, google::protobuf::MessageLite& message, AwaitSocket await);

// The answer, or else the error that it reports.
absl::StatusOr<worker::Answer> unpack_answer(worker::Answer answer);

// The main loop of a worker, whose standard input is the socket. Returns when its server has gone.
void serve_messages(absl::FunctionRef<absl::StatusOr<worker::Answer>(worker::Request)> answer);

}  // namespace kfuse
