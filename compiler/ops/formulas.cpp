#include "compiler/ops/formulas.h"

#include <cstdlib>

#include "support/status.h"

namespace kfuse {

Value widen(Value x) { return is_narrow_float(x.dtype()) ? cast(x, DType::kF32) : x; }

std::vector<int64_t> axes_from(int first, Value x) {
  std::vector<int64_t> axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Value element_count(Value x, std::span<const int64_t> axes) {
  Expr count = 1;
  for (const int axis : distinct_axes(axes, x.rank())) count *= x.size(axis);
  return cast(x.builder().index(count), x.dtype());
}

Value with_axes_at(Value x, int first, int rank) {
  Shape shape(rank, 1);
  IndexMap map;
  for (int axis = 0; axis < x.rank(); ++axis) {
    map.push_back(Expr::variable(first + axis, shape[first + axis] = x.size(axis)));
  }
  return view(x, shape, map);
}

Value with_trailing_axes(Value x, int count) { return with_axes_at(x, 0, x.rank() + count); }

Value pad_or_cut(Value x, int64_t axis, const Expr& before, const Expr& after, Value filler) {
  const int along = checked_axis(axis, x.rank());
  const Expr length = x.size(along) + before + after;
  ensure(check_shape({length}));
  x = pad(x, along, max(before, 0), max(after, 0), filler);
  if (length == x.size(along)) return x;
  Shape shape = x.shape();
  shape[along] = max(length, 0);
  IndexMap map = axis_variables(shape);
  map[along] += max(-before, 0);
  return view(x, shape, map);
}

Value positions_along(Builder& builder, const Shape& shape, int axis) {
  return builder.index(Expr::variable(axis, shape[axis]), shape);
}

Value flat_positions(Value x, std::span<const int64_t> axes) {
  distinct_axes(axes, x.rank());  // Before their sizes are multiplied.
  Expr position = 0;
  for (const int64_t axis : axes) {
    position = position * x.size(axis) + Expr::variable(checked_axis(axis, x.rank()), x.size(axis));
  }
  return x.builder().index(position, x.shape());
}

Value integers_between(Builder& builder, const Expr& start, const Expr& stop, int64_t step) {
  const Expr count = ceil_div(max(step < 0 ? start - stop : stop - start, 0), std::abs(step));
  return builder.index(start + Expr::variable(0, count) * step, {count});
}

Value sizes_of(Value x, int first, int end) {
  std::vector<Value> sizes;
  for (int axis = first; axis < end; ++axis) sizes.push_back(x.builder().index(x.size(axis), {1}));
  return sizes.empty() ? x.builder().index(0, {0}) : concat(sizes, 0);
}

}  // namespace kfuse
