// Listening sockets, and the thread that accepts their connections.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "server/listen_address.h"
#include "support/descriptor.h"

namespace kfuse {

struct BoundSockets {
  std::vector<Descriptor> sockets;  // One for each address of the host. They do not block.
  std::string address;              // With the real port.
};

// Fails if the address is in use.
absl::StatusOr<BoundSockets> listen_on(const ListenAddress& address);

// gRPC 1.51 never accepts again once it has run out of descriptors (CVE-2023-4785), so the server
// accepts for it. Connections are also kept from the last descriptors, which the cache and the
// workers need: they wait in the kernel's backlog instead. Thread-safe.
class Listener {
 public:
  // Takes over a connection's descriptor.
  using Handler = std::function<void(int connection)>;

  Listener(std::vector<Descriptor> sockets, Handler handler);

  // Whether a connection would be accepted now.
  bool has_room() const;

 private:
  void accept_until(const std::stop_token& stop) const;
  bool accept_one(const Descriptor& socket) const;

  const std::vector<Descriptor> sockets_;
  const Handler handler_;
  std::jthread acceptor_;  // Last, so that it stops first.
};

}  // namespace kfuse
