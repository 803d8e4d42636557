// The ops that reorder or repeat a tensor's elements, or mask them by their positions.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

Value flip(Value x, int64_t axis);
// Moves each element `shift` places up an axis. Those that leave at one end enter at the other.
Value roll(Value x, int64_t axis, const Expr& shift);
// Rolls all the elements as one row, in row-major order.
Value roll_flat(Value x, const Expr& shift);
// x, repeated along each axis as often as `counts` says. Further counts, in front, add axes.
Value tiled(Value x, Shape counts);

// The shuffles take [images, channels, height, width].

// Whether a channel of an image counts faster or slower than the place within a block.
enum class BlockOrder : uint8_t { kChannelLast, kChannelFirst };
// Makes a block of pixels from side * side channels of each pixel, and the reverse.
Value channels_into_pixels(Value x, const Expr& side, BlockOrder order);
Value pixels_into_channels(Value x, const Expr& side, BlockOrder order);
// Takes a channel from each group in turn.
Value interleave_groups(Value x, int64_t groups);

// For each element of x's last two axes, its column less its row.
Value diagonal_numbers(Value x);
// x, with zeros on one side of a diagonal, whose number is an i64 scalar.
enum class Triangle : uint8_t { kLower, kUpper };
Value triangle(Value x, Triangle kept, Value diagonal);

}  // namespace kfuse
