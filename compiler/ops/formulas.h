// The small steps that formulas have in common: widening, axes, and tensors of positions and sizes.
#pragma once

#include <span>

#include "compiler/ops/builder.h"

namespace kfuse {

// A framework's op on narrow floats computes in float32 and rounds once. So a formula of several
// steps is given widen(x), and its result is cast back.
Value widen(Value x);

// first, first + 1, ..., up to the last axis of x.
std::vector<int64_t> axes_from(int first, Value x);
// How many elements a reduction over `axes` combines, as a scalar of x's dtype.
Value element_count(Value x, std::span<const int64_t> axes);

// x as a tensor of `rank` axes, among which its own start at `first`. The others have size 1.
Value with_axes_at(Value x, int first, int rank);
// x with `count` more axes of size 1 at its end.
Value with_trailing_axes(Value x, int count);
// As pad(), but a negative amount cuts elements off that end.
Value pad_or_cut(Value x, int64_t axis, const Expr& before, const Expr& after, Value filler);

// The i64 tensor in which each element is its own coordinate along `axis`.
Value positions_along(Builder& builder, const Shape& shape, int axis);
// The i64 tensor of x's shape that counts the elements in row-major order over `axes`.
Value flat_positions(Value x, std::span<const int64_t> axes);
// Python's range(), in i64. The step is not 0, and is within kMaxElements.
Value integers_between(Builder& builder, const Expr& start, const Expr& stop, int64_t step);
// The sizes of x's axes from `first` up to `end`, in i64.
Value sizes_of(Value x, int first, int end);

}  // namespace kfuse
