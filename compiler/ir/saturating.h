// Integer arithmetic that cannot overflow, for bounds and estimates.
#pragma once

#include <algorithm>
#include <cstdint>

#include "compiler/ir/expr.h"

namespace kfuse {

inline int64_t saturated(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -Range::kUnbounded, Range::kUnbounded));
}

inline int64_t saturating_add(int64_t a, int64_t b) { return saturated(__int128{a} + b); }
inline int64_t saturating_mul(int64_t a, int64_t b) { return saturated(__int128{a} * b); }

// Rounds toward minus infinity, and gives 0 for a divisor of 0.
inline int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return saturated(-__int128{a});
  return saturated(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
}

inline int64_t floor_remainder(int64_t a, int64_t b) {
  return b == 0 ? 0 : saturated(a - __int128{floor_quotient(a, b)} * b);
}

}  // namespace kfuse
