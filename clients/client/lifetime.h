// Keeps the client's threads, gRPC and OpenSSL safe across fork and exit. Thread-safe.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <stop_token>

namespace kfuse {

// Starts gRPC. Fails with FAILED_PRECONDITION if has_inherited_grpc().
absl::Status claim_grpc();

// Whether this process was forked from one that had started gRPC. It then has gRPC's state and
// sockets but not its threads: touching them would hang it and break its parent's connections.
bool has_inherited_grpc();

// exit() frees OpenSSL's state while other threads still run. So it first asks for a stop through
// exit_token(), and then waits, for a few seconds at most, until no ExitDelay is left.
class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ~ExitDelay();

  // CANCELLED if the exit has begun, and so may not wait for this.
  absl::Status status() const;
};

std::stop_token exit_token();

// Returns false if the exit cut the sleep short.
bool sleep_unless_exiting(std::chrono::nanoseconds time);

}  // namespace kfuse
