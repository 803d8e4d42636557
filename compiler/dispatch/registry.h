// The implementations that dispatch chooses among, as data.
#pragma once

#include <span>
#include <vector>

#include "compiler/ir/contraction.h"

namespace kfuse {

// What a framework's op comes down to.
enum class OpKind : uint8_t {
  kProduct,
  kConvolution,
  kArithmetic,  // Pointwise ops, reductions and scans.
  kMoves,       // Views, fills, casts and the like, which are exact at any precision.
};

// The ways to do `kind` of op on `dtype` at `places`, with no loss of precision that they do not
// permit. Each is listed once, in the registry's order.
std::vector<Implementation> find_implementations(OpKind kind, DType dtype,
                                                 std::span<const Place> places, int arch);

}  // namespace kfuse
