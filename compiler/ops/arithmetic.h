// Tests and arithmetic on single elements, as Python and several frameworks define them.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

inline Value is_true(Value x) { return cast(x, DType::kBool); }
inline Value is_false(Value x) { return pointwise(Primitive::kNot, is_true(x)); }
inline Value is_negative(Value x) { return pointwise(Primitive::kLt, x, like(x, 0)); }
inline Value is_nan(Value x) { return pointwise(Primitive::kNe, x, x); }

inline Value reciprocal(Value x) { return like(x, 1) / x; }
inline Value rectified(Value x) { return pointwise(Primitive::kMax, x, like(x, 0)); }

template <Primitive kPrimitive>
Value rounded(Value x) {
  return is_float(x.dtype()) ? pointwise(kPrimitive, x) : x;
}

template <Primitive kPrimitive>
Value logical(Value a, Value b) {
  return pointwise(kPrimitive, is_true(a), is_true(b));
}

// Of NaN it is 0.
inline Value sign(Value x) {
  const Value otherwise = select(is_negative(x), like(x, -1), like(x, 0));
  return select(pointwise(Primitive::kLt, like(x, 0), x), like(x, 1), otherwise);
}

// It keeps a NaN, and the sign of a zero.
inline Value sign_or_nan(Value x) {
  const Value nonpositive = select(is_negative(x), like(x, -1), x);
  return select(pointwise(Primitive::kLt, like(x, 0), x), like(x, 1), nonpositive);
}

// Whether flooring goes one below the truncated quotient, which left this remainder.
inline Value floors_lower(Value remainder, Value divisor) {
  return pointwise(Primitive::kAnd, is_true(remainder),
                   pointwise(Primitive::kNe, is_negative(remainder), is_negative(divisor)));
}

inline Value floored_remainder(Value a, Value b) {
  const Value remainder = pointwise(Primitive::kRem, a, b);
  return select(floors_lower(remainder, b), remainder + b, remainder);
}

// As Python's. floor(a / b) is one too high where the quotient rounds up to a whole number.
inline Value floored_quotient(Value a, Value b) {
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

}  // namespace kfuse
