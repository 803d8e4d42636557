// The server's HTTP side: /metrics for Prometheus, and /healthz for probes.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>

struct event_base;
struct evhttp;

namespace kfuse {

// Serves until it is destroyed. One thread watches all connections, so an idle one delays nobody.
class Monitor {
 public:
  // Both are called from that thread.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<absl::Status()> health;
  };

  // `address` is HOST:PORT.
  static absl::StatusOr<std::unique_ptr<Monitor>> start(const std::string& address,
                                                        Sources sources);

  // The address has the port that was bound, even if 0 was asked for.
  const std::string& address() const { return address_; }

 private:
  Monitor(std::string address, Sources sources);

  const std::string address_;
  Sources sources_;
  const std::unique_ptr<event_base, void (*)(event_base*)> events_;
  const std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::jthread loop_;  // Last, so that it stops first.
};

}  // namespace kfuse
