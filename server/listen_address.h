// An address that the server is to listen on.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

namespace kfuse {

class ListenAddress {
 public:
  // HOST:PORT, where port 0 picks a free one, or unix:PATH.
  static absl::StatusOr<ListenAddress> parse(std::string text);

  const std::string& text() const { return text_; }
  // An IPv6 address has no brackets.
  std::string bare_host() const;
  uint16_t port() const { return port_; }
  // The path of a Unix socket.
  std::optional<std::string> socket() const;
  // Whether only this host can reach it.
  bool is_local() const;
  // Its text, once it has been bound to `port`.
  std::string bound_to(int port) const;

 private:
  explicit ListenAddress(std::string text) : text_(std::move(text)) {}

  std::string host() const { return text_.substr(0, text_.rfind(':')); }

  std::string text_;
  uint32_t port_ = 0;
};

}  // namespace kfuse
