// The functions of one float in Paddle's saved programs.
#include "compiler/ops/activations.h"
#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

using enum Primitive;

template <Value (*kFormula)(Call&, Value)>
void of_float(Call& call) {
  call.define(0, cast(kFormula(call, float_operand(call, 0)), operand(call, 0).dtype()));
}

template <Primitive kPrimitive>
Value primitive(Call& /*call*/, Value x) {
  return pointwise(kPrimitive, x);
}

Value setting(Call& call, Value x, std::string_view name) { return like(x, call.real(name)); }

template <Value (*kFormula)(Value)>
Value without_attributes(Call& /*call*/, Value x) {
  return kFormula(x);
}

Value relu6(Call& /*call*/, Value x) { return clamped(x, 0, 6); }
Value silu(Call& /*call*/, Value x) { return swish(x); }
Value tanh_shrink(Call& /*call*/, Value x) { return x - pointwise(kTanh, x); }

Value gelu(Call& call, Value x) {
  return call.flag("approximate") ? gelu_by_tanh(x) : gelu_by_erf(x);
}

Value leaky_relu(Call& call, Value x) {
  return kfuse::leaky_relu(x, setting(call, x, "negative_slope"));
}

Value elu(Call& call, Value x) { return kfuse::elu(x, call.real("alpha")); }

Value selu(Call& call, Value x) {
  const double alpha = call.real("alpha");
  return kfuse::selu(x, alpha, call.real("scale"));
}

Value celu(Call& call, Value x) { return kfuse::celu(x, call.real("alpha")); }

Value hardsigmoid(Call& call, Value x) {
  const double slope = call.real("slope");
  return hard_sigmoid(x, slope, call.real("offset"));
}

Value hardtanh(Call& call, Value x) {
  const double low = call.real("t_min");
  return clamped(x, low, call.real("t_max"));
}

Value hardshrink(Call& call, Value x) {
  return select(pointwise(kLt, pointwise(kAbs, x), setting(call, x, "threshold")), like(x, 0), x);
}

Value softshrink(Call& call, Value x) {
  const double threshold = call.real("threshold");
  return x - clamped(x, -threshold, threshold);
}

Value thresholded_relu(Call& call, Value x) {
  const Value is_cut = pointwise(kLe, x, setting(call, x, "threshold"));
  return select(is_cut, like(x, call.real("value", 0)), x);
}

Value softplus(Call& call, Value x) {
  const double beta = call.real("beta");
  return kfuse::softplus(x, beta, call.real("threshold"));
}

Value mish(Call& call, Value x) { return kfuse::mish(x, call.real("lambda")); }

// A PReLU has one slope, or one for each channel.
Value prelu(Call& call, Value x) {
  const Value slopes = reshape(cast(operand(call, 1), x.dtype()), {-1});
  const int channels = has_channels_last(call) ? x.rank() - 1 : 1;
  const std::string mode = call.text("mode");
  if (mode == "all") return kfuse::leaky_relu(x, reshape(slopes, {}));
  if (mode != "channel" || x.rank() < 2) call.refuse("it has a slope for each element");
  return kfuse::leaky_relu(x, with_axes_at(slopes, channels, x.rank()));
}

// A lone operand holds both: they are the halves of its last axis.
Value swiglu(Call& call, Value x) {
  if (const auto gate = optional_operand(call, 1)) return silu(call, x) * widen(*gate);
  const Expr half = floor_div(x.size(-1), 2);
  require_equal(2 * half, x.size(-1), [] { return "the last axis must be even"; });
  const Value first = slice(x, -1, 0, half);
  return silu(call, first) * slice(x, -1, half, half);
}

// Its mask is not defined.
Value dropout(Call& call, Value x) {
  for (const char* unused : {"seed", "fix_seed"}) call.ignore(unused);
  if (!call.flag("is_test")) call.refuse("it draws random numbers");
  if (call.text("mode") == "upscale_in_train") return x;
  return x * (like(x, 1) - scalar_operand(call, 2, x.dtype()));
}

}  // namespace

std::vector<DialectOp> activation_ops() {
  return {
      {"acos", of_float<primitive<kAcos>>},
      {"acosh", of_float<primitive<kAcosh>>},
      {"asin", of_float<primitive<kAsin>>},
      {"asinh", of_float<primitive<kAsinh>>},
      {"atan", of_float<primitive<kAtan>>},
      {"atanh", of_float<primitive<kAtanh>>},
      {"cos", of_float<primitive<kCos>>},
      {"cosh", of_float<primitive<kCosh>>},
      {"erf", of_float<primitive<kErf>>},
      {"exp", of_float<primitive<kExp>>},
      {"expm1", of_float<primitive<kExpm1>>},
      {"log", of_float<primitive<kLog>>},
      {"log10", of_float<primitive<kLog10>>},
      {"log1p", of_float<primitive<kLog1p>>},
      {"log2", of_float<primitive<kLog2>>},
      {"rsqrt", of_float<primitive<kRsqrt>>},
      {"sin", of_float<primitive<kSin>>},
      {"sinh", of_float<primitive<kSinh>>},
      {"tan", of_float<primitive<kTan>>},
      {"reciprocal", of_float<without_attributes<reciprocal>>},

      {"celu", of_float<celu>},
      {"dropout", of_float<dropout>},
      {"elu", of_float<elu>},
      {"gelu", of_float<gelu>},
      {"hardshrink", of_float<hardshrink>},
      {"hardsigmoid", of_float<hardsigmoid>},
      {"hardswish", of_float<without_attributes<hard_swish>>},
      {"hardtanh", of_float<hardtanh>},
      {"leaky_relu", of_float<leaky_relu>},
      {"logsigmoid", of_float<without_attributes<log_sigmoid>>},
      {"mish", of_float<mish>},
      {"prelu", of_float<prelu>},
      {"relu6", of_float<relu6>},
      {"selu", of_float<selu>},
      {"silu", of_float<silu>},
      {"softplus", of_float<softplus>},
      {"softshrink", of_float<softshrink>},
      {"softsign", of_float<without_attributes<softsign>>},
      {"swiglu", of_float<swiglu>},
      {"swish", of_float<silu>},
      {"tanh_shrink", of_float<tanh_shrink>},
      {"thresholded_relu", of_float<thresholded_relu>},
  };
}

}  // namespace kfuse::pd::pir
