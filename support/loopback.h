// Tells the hosts that no packet leaves this machine for.
#pragma once

#include <arpa/inet.h>

#include <string>

namespace kfuse {

// The host is a name, an IPv4 address, or an IPv6 address in brackets. Of names, only "localhost"
// is.
inline bool is_loopback(const std::string& host) {
  in_addr number{};
  if (inet_pton(AF_INET, host.c_str(), &number) == 1) {
    return ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "[::1]";
}

}  // namespace kfuse
