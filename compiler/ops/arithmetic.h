// Tests and arithmetic on single elements, as Python and several frameworks define them.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "compiler/ops/builder.h"

namespace kfuse {

inline Value is_true(Value x) { return cast(x, DType::kBool); }
inline Value is_false(Value x) { return pointwise(Primitive::kNot, is_true(x)); }
inline Value is_negative(Value x) { return pointwise(Primitive::kLt, x, like(x, 0)); }
inline Value is_nan(Value x) { return pointwise(Primitive::kNe, x, x); }

// Compares the magnitude of x with infinity, which no integer reaches.
template <Primitive kComparison>
Value against_infinity(Value x) {
  const Value real = is_float(x.dtype()) ? x : cast(x, DType::kF32);
  const Value magnitude = pointwise(Primitive::kAbs, real);
  return pointwise(kComparison, magnitude, like(real, std::numeric_limits<double>::infinity()));
}
inline Value is_finite(Value x) { return against_infinity<Primitive::kLt>(x); }
inline Value is_infinite(Value x) {
  return is_float(x.dtype()) ? against_infinity<Primitive::kEq>(x)
                             : x.builder().fill(Scalar(), x.shape());
}

inline Value reciprocal(Value x) { return like(x, 1) / x; }
inline Value rectified(Value x) { return pointwise(Primitive::kMax, x, like(x, 0)); }

// Where the bounds cross, the upper one wins.
Value clamped(Value x, std::optional<Value> low, std::optional<Value> high);
Value clamped(Value x, double low, double high);

template <Primitive kPrimitive>
Value rounded(Value x) {
  return is_float(x.dtype()) ? pointwise(kPrimitive, x) : x;
}

template <Primitive kPrimitive>
Value logical(Value a, Value b) {
  return pointwise(kPrimitive, is_true(a), is_true(b));
}

// The sign of a NaN is 0.
Value sign(Value x);
// This sign keeps a NaN, and -0.0.
Value sign_or_nan(Value x);

// Python's a % b and a // b.
Value floored_remainder(Value a, Value b);
Value floored_quotient(Value a, Value b);

// The widened sum of one or more tensors.
Value sum_of(std::span<const Value> terms);

// Raises x by squaring. The exponent is not negative.
Value whole_power(Value x, int64_t exponent);
// Whether whole_power() is as good a way as pow to raise a number of this dtype.
bool is_short_product(DType dtype, double exponent);
// Raises an integer to an integer. Only 1 and -1 keep anything of a negative power.
Value integer_power(Value base, Value exponent);

}  // namespace kfuse
