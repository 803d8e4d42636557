// One call on gRPC's asynchronous API, from its arrival to its status.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>

#include "server/call_threads.h"
#include "server/metrics.h"
#include "server/reloaded.h"
#include "server/service.h"
#include "server/tokens.h"

namespace kfuse {

// Every tag on the server's completion queue is one of these. Whoever takes it calls it with the
// operation's verdict, and deletes it.
using Completion = std::function<void(bool ok)>;

// Offers the methods of service.proto as streams of bytes. A stream's call is known before its
// request is read, so the bytes of a stranger, or of a call that there is no room for, never are.
class RawService final : public grpc::Service {
 public:
  RawService();
  using grpc::Service::RequestAsyncBidiStreaming;
};

// What a server's calls have in common. It must outlive them.
struct Reception {
  static constexpr int kMaxCalls = 16'384;

  Service& service;
  Metrics& metrics;
  const Reloaded<Tokens>& tokens;
  CallThreads threads;
  RawService methods;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  Shares calls{kMaxCalls};
  std::atomic<bool> is_draining = false;
  std::atomic<bool> is_out_of_time = false;
};

// Takes calls of every method, until the server shuts down. Each is logged and counted. It has a
// thread only while the service works on it, so a slow client holds none.
void await_calls(Reception& reception);

}  // namespace kfuse
