// What a gRPC target tells of where its calls go.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kfuse {

// For "ipv4:IP:PORT,..." and "ipv6:[IP]:PORT,...": the first IP:PORT.
std::optional<std::string> first_of_list(std::string_view address);

// Whether all of its servers are reached without a network. In doubt, they are not.
bool is_on_this_host(std::string_view address);

// Whether the address may stand for more than one server.
bool may_have_replicas(std::string_view address);

}  // namespace kfuse
