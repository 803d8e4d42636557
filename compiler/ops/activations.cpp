#include "compiler/ops/activations.h"

#include <cmath>
#include <numbers>

#include "compiler/ops/arithmetic.h"

namespace kfuse {
namespace {

// x, but `otherwise` where x is negative.
Value rectified_to(Value x, Value otherwise) { return select(is_negative(x), otherwise, x); }

// What log(1 + exp(x)) has beyond max(x, 0). Its exponential cannot overflow.
Value softplus_excess(Value x) {
  return pointwise(Primitive::kLog1p, pointwise(Primitive::kExp, -pointwise(Primitive::kAbs, x)));
}

}  // namespace

Value sigmoid(Value x) { return like(x, 1) / (like(x, 1) + pointwise(Primitive::kExp, -x)); }

Value log_sigmoid(Value x) {
  const Value excess = softplus_excess(x);
  return pointwise(Primitive::kMin, x, like(x, 0)) - excess;
}

Value swish(Value x, double slope) { return x * sigmoid(slope == 1 ? x : x * like(x, slope)); }

Value gelu_by_erf(Value x) {
  const Value erf = pointwise(Primitive::kErf, x * like(x, std::numbers::sqrt2 / 2));
  return x * like(x, 0.5) * (like(x, 1) + erf);
}

Value gelu_by_tanh(Value x) {
  const Value inner =
      like(x, std::sqrt(2 / std::numbers::pi)) * (x + like(x, 0.044715) * (x * x * x));
  return x * like(x, 0.5) * (like(x, 1) + pointwise(Primitive::kTanh, inner));
}

Value leaky_relu(Value x, Value slope) { return rectified_to(x, x * slope); }

Value elu(Value x, double alpha) {
  const Value curve = pointwise(Primitive::kExpm1, x);
  return rectified_to(x, curve * like(x, alpha));
}

Value selu(Value x, double alpha, double scale) {
  const Value unit = elu(x, alpha);
  return unit * like(x, scale);
}

Value celu(Value x, double alpha) {
  const Value scale = like(x, alpha);
  return rectified_to(x, pointwise(Primitive::kExpm1, x / scale) * scale);
}

Value hard_sigmoid(Value x, double slope, double offset) {
  const Value sloped = x * like(x, slope);
  return clamped(sloped + like(x, offset), 0, 1);
}

// The gate is not x / 6 + 0.5, which would lose its digits near -3, where x + 3 is exact.
Value hard_swish(Value x) {
  const Value gate = clamped(x + like(x, 3), 0, 6);
  return x * (gate * like(x, 1.0 / 6));
}

Value softsign(Value x) {
  const Value magnitude = pointwise(Primitive::kAbs, x);
  return x / (magnitude + like(x, 1));
}

Value softplus(Value x) {
  const Value excess = softplus_excess(x);
  return rectified(x) + excess;
}

Value softplus(Value x, double beta, double threshold) {
  const Value steepness = like(x, beta);
  const Value steep = x * steepness;
  const Value curve = softplus(steep) / steepness;
  return select(pointwise(Primitive::kLt, like(x, threshold), steep), x, curve);
}

Value mish(Value x) { return x * pointwise(Primitive::kTanh, softplus(x)); }

Value mish(Value x, double threshold) {
  return x * pointwise(Primitive::kTanh, softplus(x, 1, threshold));
}

}  // namespace kfuse
