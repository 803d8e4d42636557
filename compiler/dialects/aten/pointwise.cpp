// PyTorch's pointwise ops.
#include <cmath>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/pointwise_formulas.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/activations.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

using Unary = Value (*)(Value);
using Binary = Value (*)(Value, Value);

// Conversions: how each kind of op brings its operands to one dtype.

Value as_result(Call& call, std::string_view name) {
  return to_dtype(call, tensor(call, name), result_type(call).dtype);
}

// A pass widens the arithmetic on 16-bit floats, and the primitives take no narrower ones.
Value computable(Value x) { return is_8_bit_float(x.dtype()) ? widen(x) : x; }

template <Unary kFormula>
void unary(Call& call) {
  give(call, kFormula(computable(as_result(call, "self"))));
}

template <Unary kFormula>
void widened_unary(Call& call) {
  give(call, kFormula(widen(as_result(call, "self"))));
}

template <Unary kFormula>
void predicate(Call& call) {
  give(call, kFormula(computable(tensor(call))));
}

template <Binary kFormula>
void binary(Call& call) {
  const Value self = computable(as_result(call, "self"));
  give(call, kFormula(self, computable(as_result(call, "other"))));
}

template <Binary kFormula>
void widened_binary(Call& call) {
  const Value self = as_opmath(call, "self");
  give(call, kFormula(self, as_opmath(call, "other")));
}

// Only a scalar has digits that one operation in the result's dtype would lose.
template <Binary kFormula>
void arithmetic(Call& call) {
  const bool has_scalar = operand(call, "self").is_scalar() || operand(call, "other").is_scalar();
  (has_scalar ? widened_binary<kFormula> : binary<kFormula>)(call);
}

template <Binary kFormula>
void comparison(Call& call) {
  const Operand self = operand(call, "self");
  const Operand other = operand(call, "other");
  const DType dtype = common_dtype(self, other);
  const Value left = computable(to_dtype(call, self.value, dtype));
  give(call, kFormula(left, computable(to_dtype(call, other.value, dtype))));
}

template <Primitive kPrimitive>
void add_scaled(Call& call) {
  const Expr* alpha = call.attribute("alpha").as<Expr>();
  if (!call.has("alpha") || (alpha != nullptr && *alpha == 1)) {
    arithmetic<of<kPrimitive>>(call);
    return;
  }
  const Value other = as_opmath(call, "other");
  const Value scaled = of<kMul>(other, as_opmath(call, "alpha"));
  give(call, of<kPrimitive>(as_opmath(call, "self"), scaled));
}

void divide(Call& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (mode.empty()) {
    arithmetic<of<kDiv>>(call);
  } else if (mode == "floor") {
    widened_binary<floored_quotient>(call);
  } else if (mode == "trunc") {
    arithmetic<truncated_quotient>(call);
  } else {
    call.refuse("the rounding mode " + quote(mode) + " is unknown");
  }
}

void power(Call& call) {
  const Value base = as_opmath(call, "self");
  const Operand exponent = operand(call, "exponent");
  const std::optional<Tensor> known =
      exponent.is_number ? known_value(exponent.value) : std::nullopt;
  if (is_float(base.dtype())) {
    const auto special = known ? special_power(base, known->at(0).real()) : std::nullopt;
    give(call, special ? *special : pointwise(kPow, base, as_opmath(call, "exponent")));
  } else if (known && known->at(0).integer() >= 0) {
    give(call, whole_power(base, known->at(0).integer()));
  } else if (!exponent.is_number && is_integer(base.dtype())) {
    give(call, integer_power(base, as_opmath(call, "exponent")));
  } else {
    call.refuse("the number that is an integer's exponent may be negative");
  }
}

void round_to_decimals(Call& call) {
  const Value x = widen(tensor(call));
  const double decimals = call.real("decimals");
  if (!is_float(x.dtype())) call.refuse("it rounds integers");
  const Value scale = like(x, std::pow(10, std::abs(decimals)));
  give(call, decimals < 0 ? of<kRint>(x / scale) * scale : of<kRint>(x * scale) / scale);
}

void clamp(Call& call) {
  const Value x = as_result(call, "self");
  const auto bound = [&](std::string_view name) {
    return call.has(name) ? std::optional(checked_operand(call, name, x.dtype())) : std::nullopt;
  };
  const std::optional<Value> low = bound("min");
  give(call, clamped(x, low, bound("max")));
}

void where(Call& call) {
  const Value condition = is_true(tensor(call, "condition"));
  const Value self = as_result(call, "self");
  give(call, select(condition, self, as_result(call, "other")));
}

void gelu(Call& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") call.refuse("the form " + quote(form) + " is unknown");
  (form == "tanh" ? widened_unary<gelu_by_tanh> : widened_unary<gelu_by_erf>)(call);
}

}  // namespace

// clang-format off
#define TENSOR_AND_SCALAR(name, ...) {name ".Tensor", __VA_ARGS__}, {name ".Scalar", __VA_ARGS__}

std::vector<DialectOp> pointwise_ops() {
  return {
      {"abs.default", unary<magnitude>},
      {"neg.default", unary<of<kNeg>>},
      {"sign.default", unary<sign>},
      {"sgn.default", unary<sign>},
      {"relu.default", unary<rectified>},
      {"reciprocal.default", unary<reciprocal>},
      {"bitwise_not.default", unary<of<kNot>>},
      {"floor.default", unary<rounded<kFloor>>},
      {"ceil.default", unary<rounded<kCeil>>},
      {"trunc.default", unary<rounded<kTrunc>>},
      {"round.default", unary<rounded<kRint>>},
      {"round.decimals", round_to_decimals},
      {"angle.default", unary<angle>},
      {"sqrt.default", unary<of<kSqrt>>},
      {"rsqrt.default", unary<of<kRsqrt>>},
      {"exp.default", unary<of<kExp>>},
      {"exp2.default", unary<of<kExp2>>},
      {"expm1.default", unary<of<kExpm1>>},
      {"log.default", unary<of<kLog>>},
      {"log2.default", unary<of<kLog2>>},
      {"log10.default", unary<of<kLog10>>},
      {"log1p.default", unary<of<kLog1p>>},
      {"sin.default", unary<of<kSin>>},
      {"cos.default", unary<of<kCos>>},
      {"tan.default", unary<of<kTan>>},
      {"asin.default", unary<of<kAsin>>},
      {"acos.default", unary<of<kAcos>>},
      {"atan.default", unary<of<kAtan>>},
      {"sinh.default", unary<of<kSinh>>},
      {"cosh.default", unary<of<kCosh>>},
      {"tanh.default", unary<of<kTanh>>},
      {"asinh.default", unary<of<kAsinh>>},
      {"acosh.default", unary<of<kAcosh>>},
      {"atanh.default", unary<of<kAtanh>>},
      {"erf.default", unary<of<kErf>>},
      {"erfc.default", unary<of<kErfc>>},
      {"sigmoid.default", widened_unary<sigmoid>},
      {"gelu.default", gelu},

      {"isnan.default", predicate<is_nan>},
      {"isinf.default", predicate<is_infinite>},
      {"signbit.default", predicate<has_sign_bit>},
      {"logical_not.default", predicate<is_false>},

      TENSOR_AND_SCALAR("add", add_scaled<kAdd>),
      TENSOR_AND_SCALAR("sub", add_scaled<kSub>),
      TENSOR_AND_SCALAR("mul", arithmetic<of<kMul>>),
      TENSOR_AND_SCALAR("div", divide),
      TENSOR_AND_SCALAR("true_divide", divide),
      {"div.Tensor_mode", divide},
      {"div.Scalar_mode", divide},
      {"floor_divide.default", widened_binary<floored_quotient>},
      TENSOR_AND_SCALAR("fmod", binary<of<kRem>>),
      TENSOR_AND_SCALAR("remainder", binary<floored_remainder>),
      {"remainder.Scalar_Tensor", binary<floored_remainder>},
      {"pow.Tensor_Scalar", power},
      {"pow.Tensor_Tensor", power},
      {"pow.Scalar", power},
      {"atan2.default", binary<of<kAtan2>>},
      {"hypot.default", widened_binary<hypotenuse>},
      TENSOR_AND_SCALAR("copysign", binary<of<kCopysign>>),

      {"minimum.default", binary<of<kMin>>},
      {"maximum.default", binary<of<kMax>>},
      {"fmin.default", binary<ignoring_nan<kMin>>},
      {"fmax.default", binary<ignoring_nan<kMax>>},
      {"clamp.default", clamp},
      {"clamp.Tensor", clamp},
      {"clamp_min.default", clamp},
      {"clamp_min.Tensor", clamp},
      {"clamp_max.default", clamp},
      {"clamp_max.Tensor", clamp},
      {"where.self", where},

      TENSOR_AND_SCALAR("bitwise_and", binary<of<kAnd>>),
      TENSOR_AND_SCALAR("bitwise_or", binary<of<kOr>>),
      TENSOR_AND_SCALAR("bitwise_xor", binary<of<kXor>>),
      {"bitwise_and.Scalar_Tensor", binary<of<kAnd>>},
      {"bitwise_or.Scalar_Tensor", binary<of<kOr>>},
      {"bitwise_xor.Scalar_Tensor", binary<of<kXor>>},
      TENSOR_AND_SCALAR("__lshift__", binary<of<kShl>>),
      TENSOR_AND_SCALAR("__rshift__", binary<of<kShr>>),
      {"bitwise_left_shift.Tensor", binary<of<kShl>>},
      {"bitwise_left_shift.Tensor_Scalar", binary<of<kShl>>},
      {"bitwise_left_shift.Scalar_Tensor", binary<of<kShl>>},
      {"bitwise_right_shift.Tensor", binary<of<kShr>>},
      {"bitwise_right_shift.Tensor_Scalar", binary<of<kShr>>},
      {"bitwise_right_shift.Scalar_Tensor", binary<of<kShr>>},

      TENSOR_AND_SCALAR("eq", comparison<of<kEq>>),
      TENSOR_AND_SCALAR("ne", comparison<of<kNe>>),
      TENSOR_AND_SCALAR("lt", comparison<of<kLt>>),
      TENSOR_AND_SCALAR("le", comparison<of<kLe>>),
      TENSOR_AND_SCALAR("gt", comparison<swapped<kLt>>),
      TENSOR_AND_SCALAR("ge", comparison<swapped<kLe>>),
      {"logical_and.default", comparison<logical<kAnd>>},
      {"logical_or.default", comparison<logical<kOr>>},
      {"logical_xor.default", comparison<logical<kXor>>},
  };
}

#undef TENSOR_AND_SCALAR
// clang-format on

}  // namespace kfuse::aten
