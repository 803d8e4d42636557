// The activations. Each takes floats, and passes a NaN on.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

Value sigmoid(Value x);
Value log_sigmoid(Value x);
// Swish: x * sigmoid(slope * x). With a slope of 1 it is SiLU.
Value swish(Value x, double slope = 1);
Value gelu_by_erf(Value x);
Value gelu_by_tanh(Value x);

// `slope` is broadcast against x.
Value leaky_relu(Value x, Value slope);
Value elu(Value x, double alpha);
Value selu(Value x, double alpha, double scale);
// Unlike that of elu(), its slope is 1 on both sides of 0.
Value celu(Value x, double alpha);

// The line slope * x + offset, clamped from 0 to 1.
Value hard_sigmoid(Value x, double slope, double offset);
Value hard_swish(Value x);

Value softsign(Value x);
// log(1 + exp(x)), which does not overflow.
Value softplus(Value x);
// softplus(beta * x) / beta, but x itself where beta * x is above the threshold.
Value softplus(Value x, double beta, double threshold);
Value mish(Value x);
// Mish by the softplus that has a threshold.
Value mish(Value x, double threshold);

}  // namespace kfuse
