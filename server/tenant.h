// A tenant is one of those who share a server.
#pragma once

#include <functional>
#include <map>
#include <string>

namespace kfuse {

struct Tenant {
  std::string name_space;
  // Whether the server has no other namespace to keep room for.
  bool is_alone = true;
};

template <typename T>
using ByNamespace = std::map<std::string, T, std::less<>>;

}  // namespace kfuse
