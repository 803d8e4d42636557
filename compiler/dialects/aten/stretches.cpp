#include "compiler/dialects/aten/stretches.h"

#include "compiler/dialects/formulas.h"

namespace kfuse::aten {

Value along_stretches(Value x, std::span<const Stretch> stretches, Scalar filler) {
  Builder& builder = x.builder();
  const Value nothing = builder.fill(filler);
  Shape shape = x.shape();
  for (const Stretch& stretch : stretches) {
    // A tap beyond the end reads the last element and drops it, so there must be one.
    if (x.size(stretch.axis).range().min < 1) x = pad(x, stretch.axis, 0, 1, nothing);
    shape[stretch.axis] = stretch.count;
    shape.push_back(stretch.taps);
  }
  builder.fail(check_shape(shape));
  if (!builder.ok()) return x;

  const Coordinates at = axis_variables(shape);
  IndexMap map(at.begin(), at.begin() + x.rank());
  Expr is_within = 1;
  for (int k = 0; k < std::ssize(stretches); ++k) {
    const Stretch& stretch = stretches[k];
    const Expr position = stretch.first + at[x.rank() + k];
    map[stretch.axis] = min(position, x.size(stretch.axis) - 1);
    is_within = min(is_within, stretch.end - position);
  }
  const Value taps = view(x, shape, map);
  if (provably_nonnegative(is_within - 1)) return taps;
  const Value margin = builder.index(is_within, shape);
  return select(pointwise(Primitive::kLt, like(margin, 0), margin), taps, nothing);
}

Value sum_of_stretches(Value x, std::span<const Stretch> stretches) {
  const Value taps = along_stretches(x, stretches, Scalar::from_integer(x.dtype(), 0));
  return reduce(Primitive::kAdd, taps, axes_from(x.rank(), taps), false);
}

}  // namespace kfuse::aten
