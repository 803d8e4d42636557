#include "compiler/ops/stretches.h"

#include <numeric>

#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse {

Value along_stretches(Value x, std::span<const Stretch> stretches, Scalar filler) {
  Builder& builder = x.builder();
  const Value nothing = builder.fill(filler);
  const auto is_full = [](const Stretch& each) { return each.first + each.taps == each.end; };
  Shape shape = x.shape();
  for (const Stretch& stretch : stretches) {
    // A tap beyond the end reads the last element and drops it, so there must be one.
    if (!is_full(stretch) && x.size(stretch.axis).range().min < 1) {
      x = pad(x, stretch.axis, 0, 1, nothing);
    }
    shape[stretch.axis] = stretch.count;
    shape.push_back(stretch.taps);
  }
  ensure(check_shape(shape));

  const Coordinates at = axis_variables(shape);
  IndexMap map(at.begin(), at.begin() + x.rank());
  Expr is_within = 1;
  for (int k = 0; k < std::ssize(stretches); ++k) {
    const Stretch& stretch = stretches[k];
    const Expr position = stretch.first + at[x.rank() + k];
    map[stretch.axis] = is_full(stretch) ? position : min(position, x.size(stretch.axis) - 1);
    if (!is_full(stretch)) is_within = min(is_within, stretch.end - position);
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

std::vector<Stretch> adaptive_windows(Value x, const Shape& shape, int axis_count) {
  if (x.rank() < axis_count || std::ssize(shape) != x.rank()) {
    fail(invalid_argument("shape {} does not pool to {} along {} axes", to_string(x.shape()),
                          to_string(shape), axis_count));
  }
  std::vector<Stretch> windows;
  for (int axis = x.rank() - axis_count; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    const Expr& count = shape[axis];
    if (size == 0 || count == 0) fail(unimplemented("a pooled axis is empty"));
    const Expr place = Expr::variable(axis, count);
    if (const std::optional<Expr> each = exact_div(size, count)) {
      windows.push_back({axis, count, place * *each, (place + 1) * *each, *each});
      continue;
    }
    const int64_t common = std::gcd(size.constant().value_or(1), count.constant().value_or(1));
    windows.push_back({axis, count, floor_div(place * size, count),
                       ceil_div((place + 1) * size, count),
                       ceil_div(size + count - common, count)});
  }
  return windows;
}

Value window_sizes(Value pooled, std::span<const Stretch> windows) {
  Expr product = 1;
  for (const Stretch& window : windows) product *= window.end - window.first;
  return cast(pooled.builder().index(product, pooled.shape()), pooled.dtype());
}

}  // namespace kfuse
