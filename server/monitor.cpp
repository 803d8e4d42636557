#include "server/monitor.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <fcntl.h>

#include <utility>

#include "server/listener.h"
#include "support/status.h"

namespace kfuse {
namespace {

void reply(evhttp_request* request, int code, std::string_view body) {
  evkeyvalq* const headers = evhttp_request_get_output_headers(request);
  evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  evhttp_add_header(headers, "Connection", "close");
  evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  evhttp_send_reply(request, code, nullptr, nullptr);
}

void answer_http(evhttp_request* request, void* data) {
  const auto& sources = *static_cast<const Monitor::Sources*>(data);
  const char* const found = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  const std::string_view path = found == nullptr ? "" : found;
  if (path == "/metrics") return reply(request, HTTP_OK, sources.metrics());
  if (path != "/healthz") return reply(request, HTTP_NOTFOUND, "there are /metrics and /healthz\n");
  const absl::Status health = sources.health();
  if (health.ok()) return reply(request, HTTP_OK, "serving\n");
  reply(request, HTTP_SERVUNAVAIL, fmt::format("{}\n", message_of(health)));
}

// With no descriptor to be had, libevent would try again at once, and warn each time.
void pause_accepting(evconnlistener*, void*) {
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace

Monitor::Monitor(std::string address, Sources sources)
    : address_(std::move(address)),
      sources_(std::move(sources)),
      events_(event_base_new(), event_base_free),
      http_(evhttp_new(events_.get()), evhttp_free) {
  constexpr int kIdleSeconds = 2;
  evhttp_set_timeout(http_.get(), kIdleSeconds);
  evhttp_set_max_headers_size(http_.get(), 16 << 10);
  evhttp_set_max_body_size(http_.get(), 0);
  evhttp_set_gencb(http_.get(), answer_http, &sources_);
}

absl::StatusOr<std::unique_ptr<Monitor>> Monitor::start(const std::string& address,
                                                        Sources sources) {
  KFUSE_ASSIGN_OR_RETURN(const ListenAddress parsed, ListenAddress::parse(address));
  const absl::StatusOr<BoundSockets> bound = listen_on(parsed);
  if (!bound.ok()) return with_context(bound.status(), "cannot serve metrics");
  std::unique_ptr<Monitor> monitor(new Monitor(bound->address, std::move(sources)));
  for (const Descriptor& socket : bound->sockets) {
    evhttp_bound_socket* const accepting = evhttp_accept_socket_with_handle(
        monitor->http_.get(), fcntl(socket.number(), F_DUPFD_CLOEXEC, 0));
    if (accepting == nullptr) return system_failure("serve metrics");
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(accepting), pause_accepting);
  }
  monitor->loop_ = std::jthread([events = monitor->events_.get()](const std::stop_token& stop) {
    constexpr timeval kStopCheckInterval{.tv_usec = 100'000};
    while (!stop.stop_requested()) {
      event_base_loopexit(events, &kStopCheckInterval);
      event_base_dispatch(events);
    }
  });
  return monitor;
}

}  // namespace kfuse
