#include "server/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "server/log.h"
#include "support/status.h"

namespace kfuse {
namespace {

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

absl::StatusOr<Descriptor> listen_at(const sockaddr& address, socklen_t size) {
  Descriptor socket(::socket(address.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  set_option(socket.number(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.number(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(socket.number(), &address, size) == 0 && listen(socket.number(), SOMAXCONN) == 0) {
    return socket;
  }
  return errno == EADDRINUSE ? absl::AlreadyExistsError("it is in use") : system_failure("bind it");
}

absl::StatusOr<BoundSockets> listen_on_path(const ListenAddress& named, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return invalid_argument("the path is too long");
  path.copy(address.sun_path, path.size());
  // A server that was killed leaves its socket behind.
  if (std::error_code error; std::filesystem::is_socket(path, error) && !is_listening(path)) {
    unlink(path.c_str());
  }
  BoundSockets bound{.address = named.text()};
  KFUSE_ASSIGN_OR_RETURN(bound.sockets.emplace_back(),
                         listen_at(reinterpret_cast<sockaddr&>(address), sizeof address));
  return bound;
}

// Both families keep the port in the same place.
in_port_t& port_in(sockaddr& address) { return reinterpret_cast<sockaddr_in&>(address).sin_port; }

// An address of a family that this host lacks is passed over. Either wildcard serves both families,
// through IPv6's if there is one.
absl::StatusOr<BoundSockets> listen_on_port(const ListenAddress& named) {
  const std::string host = named.bare_host();
  const bool is_wildcard = host == "0.0.0.0" || host == "::";
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(is_wildcard ? nullptr : host.c_str(), "0", &hints, &first)) {
    return unavailable("{}", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<addrinfo*> found;
  for (addrinfo* next = first; next != nullptr; next = next->ai_next) found.push_back(next);
  std::ranges::stable_partition(found, [](const addrinfo* x) { return x->ai_family == AF_INET6; });

  BoundSockets bound;
  absl::Status failure;
  in_port_t port = htons(named.port());
  std::vector<std::string_view> taken;  // A hosts file may give one address twice.
  for (addrinfo* const candidate : found) {
    port_in(*candidate->ai_addr) = port;
    const std::string_view bytes(reinterpret_cast<char*>(candidate->ai_addr),
                                 candidate->ai_addrlen);
    if (std::ranges::count(taken, bytes) > 0) continue;
    absl::StatusOr<Descriptor> socket = listen_at(*candidate->ai_addr, candidate->ai_addrlen);
    failure = socket.status();
    if (absl::IsAlreadyExists(failure)) return failure;
    if (!socket.ok()) continue;
    getsockname(socket->number(), candidate->ai_addr, &candidate->ai_addrlen);
    port = port_in(*candidate->ai_addr);
    taken.push_back(bytes);
    bound.sockets.push_back(*std::move(socket));
    if (is_wildcard) break;
  }
  if (bound.sockets.empty()) return failure;
  bound.address = named.bound_to(ntohs(port));
  return bound;
}

}  // namespace

absl::StatusOr<BoundSockets> listen_on(const ListenAddress& address) {
  const std::optional<std::string> path = address.socket();
  absl::StatusOr<BoundSockets> bound =
      path ? listen_on_path(address, *path) : listen_on_port(address);
  if (bound.ok()) return bound;
  return unavailable("cannot listen on {}: {}", quote(address.text()), message_of(bound.status()));
}

Listener::Listener(std::vector<Descriptor> sockets, Handler handler)
    : sockets_(std::move(sockets)),
      handler_(std::move(handler)),
      acceptor_([this](const std::stop_token& stop) { accept_until(stop); }) {}

// A new descriptor has the lowest number that is free, so the highest stay free of connections.
bool Listener::has_room() const {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t spared = std::min<rlim_t>(files.rlim_cur / 4, 1024);
  const Descriptor lowest(fcntl(sockets_[0].number(), F_DUPFD_CLOEXEC, 0));
  return lowest.is_open() && std::cmp_less(lowest.number(), files.rlim_cur - spared);
}

void Listener::accept_until(const std::stop_token& stop) const {
  constexpr std::chrono::milliseconds kPause{20};
  constexpr std::chrono::minutes kWarningInterval{1};
  const std::stop_callback wake(stop, [&] {
    for (const Descriptor& socket : sockets_) shutdown(socket.number(), SHUT_RDWR);
  });
  std::vector<pollfd> events;
  events.reserve(sockets_.size());
  for (const Descriptor& socket : sockets_) events.push_back({socket.number(), POLLIN});
  std::chrono::steady_clock::time_point next_warning;
  while (!stop.stop_requested()) {
    poll(events.data(), events.size(), -1);
    if (stop.stop_requested() ||
        std::ranges::all_of(sockets_, [&](auto& x) { return accept_one(x); }))
      continue;
    if (const auto now = std::chrono::steady_clock::now(); now >= next_warning) {
      log_message(LogLevel::kWarning, "connections wait: the server is at its limit on open files");
      next_warning = now + kWarningInterval;
    }
    std::this_thread::sleep_for(kPause);
  }
}

// Returns false if there is no room for a connection.
bool Listener::accept_one(const Descriptor& socket) const {
  if (!has_room()) return false;
  const int connection = accept4(socket.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0)
    return errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM;
  set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  handler_(connection);
  return true;
}

}  // namespace kfuse
