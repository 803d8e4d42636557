// What the hint of a symbol counts as, on the server and in a client's cache alike.
#pragma once

#include <cstdint>
#include <numbers>

namespace kfuse {

// The likely value of a symbol that has no hint.
inline constexpr int64_t kDefaultHint = 1024;

// The nearest in ratio of 2, 16, 128, 1024, 8192 and so on, so that few hints give different keys.
// A hint below 1 counts as none.
constexpr int64_t rounded_hint(int64_t hint) {
  if (hint < 1) return kDefaultHint;
  constexpr int64_t kStep = 8;
  constexpr double kHalfStep = 2 * std::numbers::sqrt2;
  int64_t rounded = 2;
  while (static_cast<double>(hint) > kHalfStep * static_cast<double>(rounded) &&
         rounded <= INT64_MAX / kStep) {
    rounded *= kStep;
  }
  return rounded;
}

}  // namespace kfuse
