// Pooling, as reductions over a view of a padded tensor.
#pragma once

#include <span>

#include "compiler/ops/builder.h"
#include "compiler/ops/stretches.h"

namespace kfuse {

// How a window moves along one axis.
struct Slide {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // The padding at each end.
  Expr before;
  Expr after;
  // How many places it stops at. The last may reach beyond the padding.
  Expr stops;

  // The length of a window, from its first tap to its last.
  int64_t span() const { return (taps - 1) * dilation + 1; }
};

// Fails unless a slide's steps and padding make sense.
void check_slide(const Slide& slide);
// The stops along an axis of `size`. Rounding up adds a partial window, if that starts before the
// trailing padding. It is negative for some axes that are too short.
Expr count_stops(const Slide& slide, const Expr& size, bool rounds_up);
// Pads so that the window stops once for each stride. An odd amount has its larger half at one end.
Slide padded_to_same(Slide slide, const Expr& size, bool is_larger_after);

// These take a checked slide for each of x's last axes.

// A window that holds a NaN gives NaN.
Value max_pool(Value x, std::span<const Slide> slides);
// Where each window has its last NaN, or else its first maximum, in row-major order over the pooled
// axes. It is -1 for a window that sees only padding.
Value max_pool_positions(Value x, std::span<const Slide> slides);
Value sum_pool(Value x, std::span<const Slide> slides);
// How many of each window's taps lie on x, or if `counts_padding`, on x or its padding. It has x's
// dtype, and only the pooled axes.
Value taps_within(Value x, std::span<const Slide> slides, bool counts_padding);

// For each element of x, the stops of `pooled` whose windows reach over it.
std::vector<Stretch> covering_windows(Value x, Value pooled, std::span<const Slide> slides);

// An adaptive pool brings the last `axis_count` axes of x to the sizes that they have in `shape`.

Value adaptive_max_pool(Value x, const Shape& shape, int axis_count);
// The positions are chosen and counted as by max_pool_positions().
Value adaptive_max_pool_positions(Value x, const Shape& shape, int axis_count);
Value adaptive_average_pool(Value x, const Shape& shape, int axis_count);

// Each element of x gets the gradients of those covering windows whose maximum is at its position.
Value gradient_of_max_pool(Value x, Value gradient, Value positions,
                           std::span<const Stretch> covers);

}  // namespace kfuse
