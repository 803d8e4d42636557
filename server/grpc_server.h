// Offers a Service over gRPC, with health checks and reflection.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "server/listen_address.h"
#include "server/reloaded.h"
#include "server/tls_credentials.h"
#include "server/tokens.h"

namespace kfuse {

class Metrics;
class Service;

// The most that GrpcOptions::max_request_size can be.
inline constexpr int kLargestRequest = 1 << 30;

struct GrpcOptions {
  ListenAddress address;
  std::shared_ptr<const Reloaded<Tokens>> tokens;
  std::shared_ptr<const Reloaded<ServerTls>> tls;  // Null for none.
  int64_t max_request_size = kLargestRequest;
  int max_threads = 1;  // The most threads that work on calls.
};

// Serves on threads of its own, and logs and counts each call. Thread-safe.
class GrpcServer {
 public:
  // `service` and `metrics` must outlive it. Fails if the address is in use.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> start(GrpcOptions options, Service& service,
                                                           Metrics& metrics);
  virtual ~GrpcServer() = default;

  // The address has the port that was bound, even if 0 was asked for.
  virtual std::string address() const = 0;
  // Why a new client's call would not be served, or OK. It may take a second to find out.
  virtual absl::Status check_health() = 0;

  // Refuses new connections and calls, gives the calls in progress `limit` to finish, ends the rest
  // with UNAVAILABLE, and stops.
  virtual void drain(std::chrono::milliseconds limit) = 0;
};

}  // namespace kfuse
