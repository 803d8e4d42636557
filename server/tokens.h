// Who may call the server, and which namespace of the cache each caller sees.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "cache/entry_keys.h"
#include "server/tenant.h"

namespace kfuse {

// Immutable.
class Tokens {
 public:
  // Admits everybody, to the default namespace.
  Tokens() = default;

  // Each line is a namespace, spaces and a token. A file with none admits nobody. Errors quote no
  // token.
  static absl::StatusOr<Tokens> read(const std::filesystem::path& file);

  const std::set<std::string>& namespaces() const { return namespaces_; }

  // `authorization` is the value of that metadata, and is empty for a call that has none.
  absl::StatusOr<Tenant> tenant_of(std::string_view authorization) const;

 private:
  bool admits_everybody_ = true;
  std::set<std::string> namespaces_ = {std::string(kDefaultNamespace)};
  // Namespaces by the SHA-256 of the token, so that the time of a lookup tells nothing of any.
  absl::flat_hash_map<std::string, std::string> owners_;
};

}  // namespace kfuse
