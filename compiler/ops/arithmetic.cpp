#include "compiler/ops/arithmetic.h"

#include <cmath>

#include "compiler/ops/formulas.h"

namespace kfuse {
namespace {

// Whether flooring goes one below the truncated quotient, which left this remainder.
Value floors_lower(Value remainder, Value divisor) {
  return pointwise(Primitive::kAnd, is_true(remainder),
                   pointwise(Primitive::kNe, is_negative(remainder), is_negative(divisor)));
}

}  // namespace

Value clamped(Value x, std::optional<Value> low, std::optional<Value> high) {
  if (low) x = pointwise(Primitive::kMax, x, *low);
  return high ? pointwise(Primitive::kMin, x, *high) : x;
}

Value clamped(Value x, double low, double high) {
  const Value least = like(x, low);
  return clamped(x, least, like(x, high));
}

Value sign(Value x) {
  const Value otherwise = select(is_negative(x), like(x, -1), like(x, 0));
  return select(pointwise(Primitive::kLt, like(x, 0), x), like(x, 1), otherwise);
}

Value sign_or_nan(Value x) {
  const Value nonpositive = select(is_negative(x), like(x, -1), x);
  return select(pointwise(Primitive::kLt, like(x, 0), x), like(x, 1), nonpositive);
}

Value floored_remainder(Value a, Value b) {
  const Value remainder = pointwise(Primitive::kRem, a, b);
  return select(floors_lower(remainder, b), remainder + b, remainder);
}

// floor(a / b) would be one too high where the quotient rounds up to a whole number.
Value floored_quotient(Value a, Value b) {
  if (!is_float(a.dtype())) return pointwise(Primitive::kFloorDiv, a, b);
  const Value remainder = pointwise(Primitive::kRem, a, b);
  const Value truncated = (a - remainder) / b;
  const Value near = select(floors_lower(remainder, b), truncated - like(a, 1), truncated);
  const Value below = pointwise(Primitive::kFloor, near);
  const Value whole =
      select(pointwise(Primitive::kLt, like(a, 0.5), near - below), below + like(a, 1), below);
  const Value zero = pointwise(Primitive::kCopysign, like(a, 0), a / b);
  return select(is_true(b), select(is_true(near), whole, zero), a / b);
}

Value sum_of(std::span<const Value> terms) {
  Value total = widen(terms.front());
  for (const Value term : terms.subspan(1)) {
    ensure(result_dtype(Primitive::kAdd, std::array{terms.front().dtype(), term.dtype()}).status());
    total = total + widen(term);
  }
  return total;
}

Value whole_power(Value x, int64_t exponent) {
  if (exponent == 0) return x.builder().fill(Scalar::from_real(x.dtype(), 1), x.shape());
  if (exponent == 1) return x;
  const Value half = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * x;
}

bool is_short_product(DType dtype, double exponent) {
  // Longer products of floats would round too often. Those of integers are exact.
  const double most_factors = is_float(dtype) ? 3 : 64;
  return exponent >= 0 && exponent <= most_factors && exponent == std::floor(exponent);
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

}  // namespace kfuse
