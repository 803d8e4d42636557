// Samples an axis of a tensor at new positions, as a weighted sum of gathers.
//
// A dialect computes the positions, since each framework rounds them in its own way and so picks
// other pixels. They are a vector of floats, in which pixel k lies at k. Beyond an end of the axis,
// its last pixel repeats.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

// The pixels at the positions, which are truncated. x may have any dtype.
Value pixels_at(Value x, int axis, Value positions);

struct ResizeFilter {
  enum class Kind : uint8_t { kTriangle, kKeysCubic } kind = Kind::kTriangle;
  double cubic_slope = -0.75;
  // A number below 1 widens the filter by its reciprocal, against aliasing.
  double squeeze = 1;
  // Gives no weight to the pixels beyond the ends.
  bool excludes_outside = false;
};

// x is a float. The weights are computed in the dtype of the positions.
Value interpolate(Value x, int axis, Value positions, const ResizeFilter& filter = {});

}  // namespace kfuse
