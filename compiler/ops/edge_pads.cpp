#include "compiler/ops/edge_pads.h"

#include "compiler/ops/formulas.h"
#include "compiler/ops/stretches.h"
#include "support/status.h"

namespace kfuse {
namespace {

// The element of an axis of `size` that stands at `position`, which may lie beyond either end.
Expr element_beyond_ends(EdgeMode mode, const Expr& position, const Expr& size) {
  if (mode == EdgeMode::kReplicate) return max(min(position, size - 1), 0);
  if (mode == EdgeMode::kWrap) return mod(position, max(size, 1));
  if (mode == EdgeMode::kReflect) {
    const Expr mirrored = max(position, -position);
    return min(mirrored, 2 * (size - 1) - mirrored);
  }
  const Expr period = max(size * 2 - 2, 1);
  const Expr phase = mod(position, period);
  return min(phase, period - phase);
}

Expr position_along(const PaddedAxis& along) { return Expr::variable(along.axis, along.size); }

// The gradient at `place`, or 0 unless that is from `low` up to `high` and within the tensor.
Value gradient_at(Value gradient, const PaddedAxis& along, const Expr& place, const Expr& low,
                  const Expr& high) {
  const Expr end = min(place + 1, min(high, gradient.size(along.axis)));
  return sum_of_stretches(
      gradient, std::array{Stretch{along.axis, along.size, max(place, max(low, 0)), end, 1}});
}

Value gradient_inside(Value gradient, const PaddedAxis& along) {
  return gradient_at(gradient, along, along.before + position_along(along), along.before,
                     along.before + along.size);
}

}  // namespace

Value pad_with_elements(Value x, int axis, const Expr& before, const Expr& after, EdgeMode mode) {
  x = pad_or_cut(x, axis, min(before, 0), min(after, 0), like(x, 0));
  const Expr size = x.size(axis);
  const Expr length = size + max(before, 0) + max(after, 0);
  if (length == size) return x;
  if (size == 0) fail(invalid_argument("axis {} has no element to pad with", axis));
  Shape shape = x.shape();
  shape[axis] = length;
  ensure(check_shape(shape));
  const bool is_short = provably_nonnegative(size - 1 - max(max(before, after), 0));
  // One reflection needs no remainder.
  if (is_short && mode == EdgeMode::kReflectRepeatedly) mode = EdgeMode::kReflect;
  IndexMap map = axis_variables(shape);
  map[axis] = element_beyond_ends(mode, map[axis] - max(before, 0), size);
  if (mode == EdgeMode::kReflect ? is_short : size.range().min > 0) return view(x, shape, map);
  // Only a run can tell whether the axis is long enough.
  return gather(x, shape, map, std::array{Subscript{axis, x.builder().index(map[axis], shape)}});
}

Value gradient_of_reflection(Value gradient, const PaddedAxis& along) {
  const Expr end = along.before + along.size;
  return gradient_inside(gradient, along) +
         gradient_at(gradient, along, along.before - position_along(along), 0, along.before) +
         gradient_at(gradient, along, end + along.size - 2 - position_along(along), end,
                     gradient.size(along.axis));
}

Value gradient_of_replication(Value gradient, const PaddedAxis& along) {
  const Value inside = gradient_inside(gradient, along);
  const Value position = gradient.builder().index(position_along(along), inside.shape());
  const auto border = [&](const Expr& edge, const Expr& start, const Expr& stop) {
    const Value copies = slice_clamped(gradient, along.axis, max(start, 0), max(stop, 0), 1);
    const Value total = reduce(Primitive::kAdd, copies, std::array{int64_t{along.axis}}, true);
    const Value is_edge = pointwise(Primitive::kEq, position, gradient.builder().index(edge));
    return select(is_edge, total, like(total, 0));
  };
  return inside + border(0, 0, along.before) +
         border(along.size - 1, along.before + along.size, gradient.size(along.axis));
}

}  // namespace kfuse
