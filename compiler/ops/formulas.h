// Computations that several dialects share, written once in primitives.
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

// x with `count` more axes of size 1 at its end.
Value with_trailing_axes(Value x, int count);
Value flip(Value x, int64_t axis);
// x, repeated along each axis as often as `counts` says. Further counts, in front, add axes.
Value tiled(Value x, Shape counts);
// As pad(), but a negative amount cuts elements off that end.
Value pad_or_cut(Value x, int64_t axis, const Expr& before, const Expr& after, Value filler);
// The i64 tensor in which each element is its own coordinate along `axis`.
Value positions_along(Builder& builder, const Shape& shape, int axis);
// Python's range(), in i64. The step is not 0, and is within kMaxElements.
Value integers_between(Builder& builder, const Expr& start, const Expr& stop, int64_t step);
// The sizes of x's axes from `first` up to `end`, in i64.
Value sizes_of(Value x, int first, int end);

// Whether a channel of the result counts faster or slower than the place within a block.
enum class BlockOrder : uint8_t { kChannelLast, kChannelFirst };
// Of [images, channels, height, width]: side * side channels of each pixel become a block of
// pixels.
Value channels_into_pixels(Value x, const Expr& side, BlockOrder order);

// The position of the first NaN, or else of the first extreme by kMin or kMax, counted in row-major
// order over `axes`.
Value position_of_extreme(Primitive combiner, Value x, std::span<const int64_t> axes,
                          bool keep_axes);

// By squaring. The exponent is not negative.
Value whole_power(Value x, int64_t exponent);
// Of integers, for each bit of the exponent. Only 1 and -1 keep anything of a negative power.
Value integer_power(Value base, Value exponent);

// These take floats.

Value sigmoid(Value x);
Value gelu_by_erf(Value x);
Value gelu_by_tanh(Value x);
// That of equal values is their value, so that they are centred to 0. A mean of squares is a scale
// and centres nothing, so it is a plain quotient, which costs less.
Value mean(Value x, std::span<const int64_t> axes, bool keep_axes);
Value log_sum_exp(Value x, std::span<const int64_t> axes, bool keep_axes);
Value softmax(Value x, std::span<const int64_t> axes);
Value log_softmax(Value x, std::span<const int64_t> axes);

// In two passes, which stays accurate when the mean dwarfs the spread. Reduced axes are kept.
struct Moments {
  Value mean;
  Value centred;
  Value sum_of_squares;  // Of `centred`.
};
Moments moments(Value x, std::span<const int64_t> axes);

}  // namespace kfuse
