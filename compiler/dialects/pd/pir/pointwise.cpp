// The arithmetic, comparisons and logic of Paddle's saved programs.
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

using enum Primitive;

template <Value (*kFormula)(Value)>
void of_one(Call& call) {
  call.define(0, kFormula(operand(call, 0)));
}

template <Value (*kFormula)(Value, Value)>
void of_two(Call& call) {
  const Value x = operand(call, 0);
  call.define(0, kFormula(x, operand(call, 1)));
}

template <Primitive kPrimitive>
Value in_order(Value x, Value y) {
  return pointwise(kPrimitive, x, y);
}

template <Primitive kPrimitive>
Value reversed(Value x, Value y) {
  return pointwise(kPrimitive, y, x);
}

Value bitwise_not(Value x) { return pointwise(kNot, x); }

Value floor_divide(Value x, Value y) {
  const Value dividend = widen(x);
  return cast(floored_quotient(dividend, widen(y)), x.dtype());
}

Value power(Value x, Value exponent) {
  const std::optional<double> count = known_number(exponent);
  if (!count || !is_short_product(x.dtype(), *count)) {
    if (!is_float(x.dtype())) {
      fail(unimplemented("an integer's exponent must be a constant from 0 to 64"));
    }
    return pointwise(kPow, x, exponent);
  }
  const Value base = widen(broadcast_to(x, broadcast_shapes(x.shape(), exponent.shape())));
  return cast(whole_power(base, static_cast<int64_t>(*count)), x.dtype());
}

void power_by_attribute(Call& call) {
  const Value x = operand(call, 0);
  const double exponent = call.real("y");
  if (std::trunc(exponent) != exponent) require_float(call, x);
  const Value wide = widen(x);
  call.define(0, cast(power(wide, like(wide, exponent)), x.dtype()));
}

void round_to_even(Call& call) {
  if (call.integer("decimals", 0) != 0) call.refuse("it rounds to decimal places");
  of_one<rounded<kRint>>(call);
}

void change_dtype(Call& call) {
  const Value x = operand(call, 0);
  call.define(0, cast(x, dtype_attribute(call, "dtype")));
}

void scale(Call& call) {
  const Value x = operand(call, 0);
  const std::optional<double> factor = known_number(operand(call, 1));
  if (!factor || std::trunc(*factor) != *factor) require_float(call, x);
  call.define(0, scaled_and_shifted(call, x, scalar_operand(call, 1, widen(x).dtype())));
}

void clip(Call& call) {
  const Value x = operand(call, 0);
  const Value low = scalar_operand(call, 1, x.dtype());
  call.define(0, clamped(x, low, scalar_operand(call, 2, x.dtype())));
}

void where(Call& call) {
  const Value condition = operand(call, 0);
  const Value if_true = operand(call, 1);
  call.define(0, select(condition, if_true, operand(call, 2)));
}

void masked_fill(Call& call) {
  const Value x = operand(call, 0);
  const Value mask = cast(operand(call, 1), DType::kBool);
  call.define(0, select(mask, cast(operand(call, 2), x.dtype()), x));
}

}  // namespace

std::vector<DialectOp> pointwise_ops() {
  return {
      {"atan2", of_two<in_order<kAtan2>>},
      {"cast", change_dtype},
      {"ceil", of_one<rounded<kCeil>>},
      {"clip", clip},
      {"elementwise_pow", of_two<power>},
      {"floor", of_one<rounded<kFloor>>},
      {"floor_divide", of_two<floor_divide>},
      {"masked_fill", masked_fill},
      {"pow", power_by_attribute},
      {"remainder", of_two<floored_remainder>},
      {"round", round_to_even},
      {"scale", scale},
      {"sign", of_one<sign_or_nan>},
      {"trunc", of_one<rounded<kTrunc>>},
      {"where", where},

      {"equal", of_two<in_order<kEq>>},
      {"not_equal", of_two<in_order<kNe>>},
      {"less_than", of_two<in_order<kLt>>},
      {"less_equal", of_two<in_order<kLe>>},
      {"greater_than", of_two<reversed<kLt>>},
      {"greater_equal", of_two<reversed<kLe>>},
      {"isfinite", of_one<is_finite>},
      {"isinf", of_one<is_infinite>},
      {"isnan", of_one<is_nan>},

      {"bitwise_and", of_two<in_order<kAnd>>},
      {"bitwise_not", of_one<bitwise_not>},
      {"bitwise_or", of_two<in_order<kOr>>},
      {"bitwise_xor", of_two<in_order<kXor>>},
      {"logical_and", of_two<logical<kAnd>>},
      {"logical_not", of_one<is_false>},
      {"logical_or", of_two<logical<kOr>>},
      {"logical_xor", of_two<logical<kXor>>},
  };
}

}  // namespace kfuse::pd::pir
