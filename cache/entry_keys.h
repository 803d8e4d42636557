// The keys of the entries that a server keeps: KIND/NAMESPACE/HASH. A client's are KIND/HASH.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace kfuse {

// The namespace of every caller of a server that has no tokens.
inline constexpr std::string_view kDefaultNamespace = "default";

inline std::string plan_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("plan/{}/{}", name_space, hash);
}

inline std::string kernel_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("kernel/{}/{}", name_space, hash);
}

inline std::string failure_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("failure/{}/{}", name_space, hash);
}

// A key without its hash, such as "plan/default".
inline std::string_view entry_group(std::string_view key) { return key.substr(0, key.rfind('/')); }

// Empty for a client's entry.
inline std::string_view entry_namespace(std::string_view key) {
  const std::string_view group = entry_group(key);
  const size_t slash = group.find('/');
  return slash == std::string_view::npos ? "" : group.substr(slash + 1);
}

}  // namespace kfuse
