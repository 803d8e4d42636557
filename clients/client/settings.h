// A client's options, completed from the environment, checked, and with their files read.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <filesystem>
#include <string>

#include "clients/client/client.h"

namespace kfuse {

// PEM text. With no authority there is no TLS.
struct TlsSettings {
  std::string authority;
  std::string certificate;
  std::string key;

  bool operator==(const TlsSettings&) const = default;
};

// Text that is empty is not set.
struct ClientSettings {
  // The address is empty for the private server, which has no token, no TLS and no local cache.
  std::string address;
  std::string token;
  TlsSettings tls;
  std::string compiler_hash;
  std::chrono::nanoseconds timeout{};
  std::filesystem::path local_cache_folder;
  PrivateServerOptions private_server;
};

// Fails with INVALID_ARGUMENT, and a message that holds no secret.
absl::StatusOr<ClientSettings> read_client_settings(const std::string& address,
                                                    const ClientOptions& options);

}  // namespace kfuse
