#include "compiler/ops/reductions.h"

#include <cmath>

#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"

namespace kfuse {
namespace {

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

Value position_of_extreme(Primitive combiner, Value x, std::span<const int64_t> axes,
                          bool keep_axes) {
  using enum Primitive;
  Builder& builder = x.builder();
  Value is_hit = pointwise(kEq, x, reduce(combiner, x, axes, true));
  if (is_float(x.dtype())) is_hit = pointwise(kOr, is_hit, pointwise(kNe, x, x));
  const Value positions = flat_positions(x, axes);
  const Value none = builder.fill(Scalar::highest(DType::kI64));
  return reduce(kMin, select(is_hit, positions, none), axes, keep_axes);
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
    return select(is_finite(maximum), maximum, like(x, 0));
  };
  const Value total = reduce(kAdd, pointwise(kExp, x - finite_maximum(true)), axes, keep_axes);
  const Value shift = finite_maximum(keep_axes);
  return pointwise(kLog, total) + shift;
}

Value p_norm(Value x, double order, absl::FunctionRef<Value(Value)> sum) {
  using enum Primitive;
  if (order == 2) return pointwise(kSqrt, sum(x * x));
  const Value magnitude = pointwise(kAbs, x);
  if (order == 1) return sum(magnitude);
  const Value total = sum(pointwise(kPow, magnitude, like(x, order)));
  return pointwise(kPow, total, like(x, 1 / order));
}

Value p_norm(Value x, double order, std::span<const int64_t> axes, bool keep_axes) {
  using enum Primitive;
  if (std::isinf(order))
    return reduce(order > 0 ? kMax : kMin, pointwise(kAbs, x), axes, keep_axes);
  const auto sum = [&](Value terms) { return reduce(kAdd, terms, axes, keep_axes); };
  return order == 0 ? sum(cast(is_true(x), x.dtype())) : p_norm(x, order, sum);
}

Moments moments(Value x, std::span<const int64_t> axes) {
  const Value average = mean(x, axes, true);
  const Value centred = x - average;
  return {average, centred, reduce(Primitive::kAdd, centred * centred, axes, true)};
}

}  // namespace kfuse
