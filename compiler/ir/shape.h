// Shapes, strides and index maps.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <optional>
#include <span>
#include <string>

#include "compiler/ir/expr.h"
#include "support/dtype.h"

namespace kfuse {

inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;
// The widest access that a thread can make, and so the alignment that matters.
inline constexpr int kVectorBytes = 16;

// Each holds one expression an axis.
using Shape = absl::InlinedVector<Expr, 4>;
using Strides = absl::InlinedVector<Expr, 4>;
using Coordinates = absl::InlinedVector<Expr, 4>;
using Axes = absl::InlinedVector<int, 4>;

struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

// Where a tensor's elements lie in memory.
struct Layout {
  Strides strides;
  int alignment = kVectorBytes;  // The first element's alignment, in bytes.

  bool operator==(const Layout&) const = default;
};

// A view: the coordinates in the operand of the element at (i0, i1, ...) of the result.
using IndexMap = Coordinates;

// Refuses too many axes or elements, sizes too complex to multiply, and one that is always
// negative.
absl::Status check_shape(const Shape& shape);

Expr volume(std::span<const Expr> shape);
Strides row_major_strides(const Shape& shape);
// The strides of a gapless layout whose axes lie in `order`, outermost first.
Strides strides_in_order(const Shape& shape, const Axes& order);
// The axes by falling stride, at typical sizes. Those of stride 0 come first.
Axes order_by_stride(const Strides& strides);
Axes inverse_of(const Axes& permutation);
// Whether the strides provably lay the elements out with no gaps and no overlap.
bool is_dense(const Shape& shape, const Strides& strides);
// False only if the strides provably give each element a place of its own.
bool may_overlap(const Shape& shape, const Strides& strides);
// How many elements a buffer with these strides holds, its gaps included. They do not overlap.
Expr footprint(const Shape& shape, const Strides& strides);
// Whether two sets of strides provably put each element in the same place.
bool same_places(const Shape& shape, const Strides& a, const Strides& b);

// (i0, i1, ...): the identity map.
Coordinates axis_variables(const Shape& shape);
Expr offset_of(const Coordinates& at, const Strides& strides);
// The coordinates of the element at a row-major position.
Coordinates unflatten(const Expr& position, const Shape& shape);
// The same for a position in a gapless layout with these strides.
Coordinates unflatten(const Expr& position, const Shape& shape, const Strides& strides);
// `map` applied to the coordinates `at`.
Coordinates compose(const IndexMap& map, std::span<const Expr> at);
int weight_of(const Coordinates& at);
bool holds_symbols(std::span<const Expr> exprs);

// An offset of the form base + strides[0] * i0 + strides[1] * i1 + ...
struct AffineOffset {
  Expr base;
  Strides strides;
};
std::optional<AffineOffset> as_affine(const Expr& offset, int rank);

std::string to_string(std::span<const Expr> list);  // "[4, s0]"
std::string to_string(const Type& type);            // "f32[4, s0]"

}  // namespace kfuse
