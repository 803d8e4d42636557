#include "server/listen_address.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <cstdint>
#include <utility>

#include "support/loopback.h"
#include "support/status.h"

namespace kfuse {

absl::StatusOr<ListenAddress> ListenAddress::parse(std::string text) {
  ListenAddress address(std::move(text));
  const size_t colon = address.text_.rfind(':');
  if (address.socket() || (colon != std::string::npos &&
                           absl::SimpleAtoi(address.text_.substr(colon + 1), &address.port_) &&
                           address.port_ <= UINT16_MAX)) {
    return address;
  }
  return invalid_argument("cannot listen on {}: it is not HOST:PORT or unix:PATH",
                          quote(address.text_));
}

std::string ListenAddress::bare_host() const {
  return std::string(absl::StripSuffix(absl::StripPrefix(host(), "["), "]"));
}

std::optional<std::string> ListenAddress::socket() const {
  constexpr std::string_view kScheme = "unix:";
  return text_.starts_with(kScheme) ? std::optional(text_.substr(kScheme.size())) : std::nullopt;
}

bool ListenAddress::is_local() const { return socket() || is_loopback(host()); }

std::string ListenAddress::bound_to(int port) const {
  return socket() ? text_ : fmt::format("{}:{}", host(), port);
}

}  // namespace kfuse
