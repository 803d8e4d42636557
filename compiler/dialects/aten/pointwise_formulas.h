// PyTorch's pointwise functions in primitives, on operands of one dtype.
#pragma once

#include <limits>
#include <numbers>
#include <optional>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"

namespace kfuse::aten {

using enum Primitive;

template <Primitive kPrimitive>
Value of(Value x) {
  return pointwise(kPrimitive, x);
}

template <Primitive kPrimitive>
Value of(Value a, Value b) {
  return pointwise(primitive_for(kPrimitive, a.dtype()), a, b);
}

template <Primitive kPrimitive>
Value swapped(Value a, Value b) {
  return pointwise(kPrimitive, b, a);
}

inline Value has_sign_bit(Value x) {
  return is_float(x.dtype()) ? of<kSignbit>(x) : is_negative(x);
}
inline Value magnitude(Value x) { return x.dtype() == DType::kBool ? x : pointwise(kAbs, x); }

inline Value angle(Value x) {
  return select(is_nan(x), x, select(is_negative(x), like(x, std::numbers::pi), like(x, 0)));
}

// Scaled by the longer side, so that no square overflows. An infinity outweighs a NaN.
inline Value hypotenuse(Value a, Value b) {
  const Value longer = pointwise(kMax, magnitude(a), magnitude(b));
  const Value ratio = pointwise(kMin, magnitude(a), magnitude(b)) / longer;
  const Value length =
      select(is_true(longer), longer * pointwise(kSqrt, like(a, 1) + ratio * ratio), longer);
  return select(pointwise(kOr, is_infinite(a), is_infinite(b)),
                like(a, std::numeric_limits<double>::infinity()), length);
}

template <Primitive kPrimitive>
Value ignoring_nan(Value a, Value b) {
  return select(is_nan(a), b, select(is_nan(b), a, pointwise(kPrimitive, a, b)));
}

inline Value truncated_quotient(Value a, Value b) {
  return is_float(a.dtype()) ? pointwise(kTrunc, a / b) : pointwise(kTruncDiv, a, b);
}

// PyTorch's own special cases, which differ from pow at -0.0 and minus infinity.
inline std::optional<Value> special_power(Value x, double exponent) {
  if (exponent == 0.5) return pointwise(kSqrt, x);
  if (exponent == -0.5) return pointwise(kRsqrt, x);
  for (const int whole : {0, 1, 2, 3}) {
    if (exponent == whole) return whole_power(x, whole);
    if (exponent == -whole && whole < 3) return reciprocal(whole_power(x, whole));
  }
  return std::nullopt;
}

}  // namespace kfuse::aten
