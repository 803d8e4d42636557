#include "clients/client/address.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <vector>

#include "support/loopback.h"
#include "support/status.h"

namespace kfuse {
namespace {

bool is_unix_socket(std::string_view address) {
  return address.starts_with("unix:") || address.starts_with("unix-abstract:");
}

bool is_list(std::string_view address) {
  return address.starts_with("ipv4:") || address.starts_with("ipv6:");
}

// Each is HOST[:PORT]. A target that names a DNS server keeps its slashes, and so is no known host.
std::vector<std::string> endpoints_of(std::string_view address) {
  absl::string_view rest = to_absl(address);
  if (is_list(address) || address.starts_with("dns:")) rest.remove_prefix(rest.find(':') + 1);
  absl::ConsumePrefix(&rest, "///");
  if (is_list(address)) return absl::StrSplit(rest, ',');
  return {std::string(rest)};
}

std::string host_of(const std::string& endpoint) {
  return endpoint.ends_with(']') ? endpoint : endpoint.substr(0, endpoint.rfind(':'));
}

}  // namespace

std::optional<std::string> first_of_list(std::string_view address) {
  return is_list(address) ? std::optional(endpoints_of(address)[0]) : std::nullopt;
}

// A connection to a wildcard goes to this host too.
bool is_on_this_host(std::string_view address) {
  return is_unix_socket(address) ||
         std::ranges::all_of(endpoints_of(address), [](const std::string& endpoint) {
           const std::string host = host_of(endpoint);
           return is_loopback(host) || host == "0.0.0.0" || host == "[::]";
         });
}

bool may_have_replicas(std::string_view address) {
  return is_list(address) ? endpoints_of(address).size() > 1 : !is_on_this_host(address);
}

}  // namespace kfuse
