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

// It holds the contests of the plan with this hash.
inline std::string survey_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("survey/{}/{}", name_space, hash);
}

inline std::string survey_failure_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("survey-failure/{}/{}", name_space, hash);
}

// It holds the winner of a contest, on one kind of GPU.
inline std::string record_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("record/{}/{}", name_space, hash);
}

// It lists the records that led to the plan with this hash.
inline std::string tuned_entry(std::string_view name_space, std::string_view hash) {
  return fmt::format("tuned/{}/{}", name_space, hash);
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
