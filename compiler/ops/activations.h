// The activations that several dialects share. Each takes floats, and passes a NaN on.
#pragma once

#include "compiler/ops/arithmetic.h"

namespace kfuse {

// x, but `otherwise` where x is negative.
inline Value rectified_to(Value x, Value otherwise) { return select(is_negative(x), otherwise, x); }

inline Value exponential_unit(Value x, double alpha) {
  const Value curve = pointwise(Primitive::kExpm1, x);
  return rectified_to(x, curve * like(x, alpha));
}

// Its slope is 1 on both sides of 0.
inline Value continuous_exponential_unit(Value x, double alpha) {
  const Value scale = like(x, alpha);
  return rectified_to(x, pointwise(Primitive::kExpm1, x / scale) * scale);
}

inline Value clamped(Value x, double low, double high) {
  const Value raised = pointwise(Primitive::kMax, x, like(x, low));
  return pointwise(Primitive::kMin, raised, like(x, high));
}

// From 0 to 1.
inline Value clamped_line(Value x, double slope, double offset) {
  const Value sloped = x * like(x, slope);
  return clamped(sloped + like(x, offset), 0, 1);
}

inline Value soft_sign(Value x) {
  const Value magnitude = pointwise(Primitive::kAbs, x);
  return x / (magnitude + like(x, 1));
}

// What log(1 + exp(x)) has beyond max(x, 0). Its exponential cannot overflow.
inline Value softplus_excess(Value x) {
  return pointwise(Primitive::kLog1p, pointwise(Primitive::kExp, -pointwise(Primitive::kAbs, x)));
}

}  // namespace kfuse
