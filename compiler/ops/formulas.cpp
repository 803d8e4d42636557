#include "compiler/ops/formulas.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/ops/arithmetic.h"
#include "support/status.h"

namespace kfuse {
namespace {

Value minus_maximum(Value x, std::span<const int64_t> axes) {
  return x - reduce(Primitive::kMax, x, axes, true);
}

bool is_square(Value x) {
  const Builder& builder = x.builder();
  const Node* node = &builder[x.id()];
  while (node->applies(Primitive::kCast)) node = &builder[node->operands[0]];
  if (node->applies(Primitive::kMul)) return node->operands[0] == node->operands[1];
  if (!node->applies(Primitive::kPow)) return false;
  const auto* exponent = builder[node->operands[1]].as<op::Fill>();
  return exponent != nullptr && exponent->value.real() == 2;
}

}  // namespace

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

Value with_trailing_axes(Value x, int count) {
  Shape shape = x.shape();
  const IndexMap map = axis_variables(shape);
  shape.insert(shape.end(), count, 1);
  return view(x, shape, map);
}

Value flip(Value x, int64_t axis) {
  const int along = checked_axis(axis, x.rank());
  IndexMap map = axis_variables(x.shape());
  map[along] = x.size(along) - 1 - map[along];
  return view(x, x.shape(), map);
}

Value tiled(Value x, Shape counts) {
  const int added = static_cast<int>(counts.size()) - x.rank();
  if (added < 0) fail(invalid_argument("there are fewer repeats than axes"));
  ensure(check_shape(counts));
  Shape shape = std::move(counts);
  for (int axis = 0; axis < x.rank(); ++axis) shape[added + axis] *= x.size(axis);
  ensure(check_shape(shape));
  IndexMap map;
  for (int axis = 0; axis < x.rank(); ++axis) {
    map.push_back(mod(Expr::variable(added + axis, shape[added + axis]), x.size(axis)));
  }
  return view(x, shape, map);
}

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

Value integers_between(Builder& builder, const Expr& start, const Expr& stop, int64_t step) {
  const Expr count = ceil_div(max(step < 0 ? start - stop : stop - start, 0), std::abs(step));
  return builder.index(start + Expr::variable(0, count) * step, {count});
}

Value sizes_of(Value x, int first, int end) {
  std::vector<Value> sizes;
  for (int axis = first; axis < end; ++axis) sizes.push_back(x.builder().index(x.size(axis), {1}));
  return sizes.empty() ? x.builder().index(0, {0}) : concat(sizes, 0);
}

Value channels_into_pixels(Value x, const Expr& side, BlockOrder order) {
  const Expr images = x.size(0);
  const Expr channels = floor_div(x.size(1), side * side);
  const Expr height = x.size(2);
  const Expr width = x.size(3);
  const Value blocks = order == BlockOrder::kChannelFirst
                           ? transpose(reshape(x, {images, channels, side, side, height, width}),
                                       std::to_array<int64_t>({0, 1, 4, 2, 5, 3}))
                           : transpose(reshape(x, {images, side, side, channels, height, width}),
                                       std::to_array<int64_t>({0, 3, 4, 1, 5, 2}));
  return reshape(blocks, {images, channels, height * side, width * side});
}

Value position_of_extreme(Primitive combiner, Value x, std::span<const int64_t> axes,
                          bool keep_axes) {
  using enum Primitive;
  Builder& builder = x.builder();
  distinct_axes(axes, x.rank());  // Before their sizes are multiplied.
  Expr position = 0;
  for (const int64_t axis : axes) {
    position = position * x.size(axis) + Expr::variable(checked_axis(axis, x.rank()), x.size(axis));
  }
  Value is_hit = pointwise(kEq, x, reduce(combiner, x, axes, true));
  if (is_float(x.dtype())) is_hit = pointwise(kOr, is_hit, pointwise(kNe, x, x));
  const Value positions = builder.index(position, x.shape());
  const Value none = builder.fill(Scalar::highest(DType::kI64));
  return reduce(kMin, select(is_hit, positions, none), axes, keep_axes);
}

Value whole_power(Value x, int64_t exponent) {
  if (exponent == 0) return x.builder().fill(Scalar::from_real(x.dtype(), 1), x.shape());
  if (exponent == 1) return x;
  const Value half = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

Value integer_power(Value base, Value exponent) {
  using enum Primitive;
  const Value one = like(base, 1);
  Value result = one;
  Value square = base;
  for (int bit = 0; bit < 8 * bytes_of(exponent.dtype()); ++bit) {
    const Value mask = base.builder().fill(Scalar::from_bits(exponent.dtype(), uint64_t{1} << bit));
    result = result * select(cast(pointwise(kAnd, exponent, mask), DType::kBool), square, one);
    square = square * square;
  }
  const Value is_fraction = pointwise(kNe, pointwise(kAbs, base), one);
  const Value vanishes = pointwise(kAnd, is_negative(exponent), is_fraction);
  return select(vanishes, like(base, 0), result);
}

Value sigmoid(Value x) { return like(x, 1) / (like(x, 1) + pointwise(Primitive::kExp, -x)); }

Value gelu_by_erf(Value x) {
  const Value erf = pointwise(Primitive::kErf, x * like(x, std::numbers::sqrt2 / 2));
  return x * like(x, 0.5) * (like(x, 1) + erf);
}

Value gelu_by_tanh(Value x) {
  const Value inner =
      like(x, std::sqrt(2 / std::numbers::pi)) * (x + like(x, 0.044715) * (x * x * x));
  return x * like(x, 0.5) * (like(x, 1) + pointwise(Primitive::kTanh, inner));
}

Value mean(Value x, std::span<const int64_t> axes, bool keep_axes) {
  if (!is_square(x)) return cast(reduce(Primitive::kMean, widen(x), axes, keep_axes), x.dtype());
  return reduce(Primitive::kAdd, x, axes, keep_axes) / element_count(x, axes);
}

Value log_sum_exp(Value x, std::span<const int64_t> axes, bool keep_axes) {
  using enum Primitive;
  // An infinite maximum is not taken out, since it would turn itself into NaN.
  const auto finite_maximum = [&](bool keeps) {
    const Value maximum = reduce(kMax, x, axes, keeps);
    const Value magnitude = pointwise(kAbs, maximum);
    const Value is_finite =
        pointwise(kLt, magnitude, like(x, std::numeric_limits<double>::infinity()));
    return select(is_finite, maximum, like(x, 0));
  };
  const Value total = reduce(kAdd, pointwise(kExp, x - finite_maximum(true)), axes, keep_axes);
  const Value shift = finite_maximum(keep_axes);
  return pointwise(kLog, total) + shift;
}

Value softmax(Value x, std::span<const int64_t> axes) {
  const Value exponential = pointwise(Primitive::kExp, minus_maximum(x, axes));
  return exponential / reduce(Primitive::kAdd, exponential, axes, true);
}

Value log_softmax(Value x, std::span<const int64_t> axes) {
  const Value shifted = minus_maximum(x, axes);
  const Value total = reduce(Primitive::kAdd, pointwise(Primitive::kExp, shifted), axes, true);
  return shifted - pointwise(Primitive::kLog, total);
}

Moments moments(Value x, std::span<const int64_t> axes) {
  const Value average = mean(x, axes, true);
  const Value centred = x - average;
  return {average, centred, reduce(Primitive::kAdd, centred * centred, axes, true)};
}

}  // namespace kfuse
