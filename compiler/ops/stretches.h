// Windows whose places and lengths vary along an axis: those of adaptive pooling, and those from
// which the gradient of a pool or a pad collects.
#pragma once

#include <span>
#include <vector>

#include "compiler/ops/builder.h"

namespace kfuse {

// The windows along one axis. Place j of `count` has the elements of `axis` from `first` up to
// `end`, which are at most `taps` and lie within the axis. Both bounds are over j, which is
// Expr::variable(axis, count), and `first` is never negative.
struct Stretch {
  int axis;
  Expr count;
  Expr first;
  Expr end;
  Expr taps;
};

// Each stretch's axis counts its places, and one more axis for each counts its taps. The taps
// beyond a stretch's end hold `filler`.
Value along_stretches(Value x, std::span<const Stretch> stretches, Scalar filler);
// The sum of each stretch's elements.
Value sum_of_stretches(Value x, std::span<const Stretch> stretches);

// The windows by which the last axes of x shrink or grow to those of `shape`. Window j of m over n
// elements holds element i just if window i of n over m elements holds j. So the same function
// finds the windows that cover each element.
std::vector<Stretch> adaptive_windows(Value x, const Shape& shape, int axis_count);
// How many elements each window has, in the shape and the dtype of `pooled`.
Value window_sizes(Value pooled, std::span<const Stretch> windows);

}  // namespace kfuse
