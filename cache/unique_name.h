// Names that no two hosts of a fleet choose alike.
#pragma once

#include <fmt/format.h>

#include <random>
#include <string>

namespace kfuse {

// 32 hexadecimal digits.
inline std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace kfuse
