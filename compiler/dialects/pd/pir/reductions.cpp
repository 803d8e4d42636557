// The reductions, scans and norms of Paddle's saved programs.
#include "compiler/ops/reductions.h"
#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/normalizations.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

using enum Primitive;
using AxisList = std::vector<int64_t>;

// A scalar takes the axes 0 and -1, and has nothing to reduce.
AxisList axes_or_all(const AxisList& axes, Value x, bool takes_all) {
  return takes_all || axes.empty() || x.rank() == 0 ? axes_from(0, x) : axes;
}

// Some ops have their axes as an operand, and others as an attribute.
AxisList reduced_axes(Call& call, Value x) {
  const AxisList axes = call.has("axis") ? call.integers("axis") : integers_operand(call, 1);
  return axes_or_all(axes, x, call.flag("reduce_all", false));
}

Value reduce_as_asked(Call& call, Primitive combiner, Value x) {
  return reduce(combiner, x, reduced_axes(call, x), call.flag("keepdim"));
}

void give_like_operand(Call& call, Value result) {
  call.define(0, cast(result, operand(call, 0).dtype()));
}

template <Primitive kCombiner>
void combine(Call& call) {
  give_like_operand(call, reduce_as_asked(call, kCombiner, widen(operand(call, 0))));
}

template <Primitive kCombiner>
void quantify(Call& call) {
  call.define(0, reduce_as_asked(call, kCombiner, cast(operand(call, 0), DType::kBool)));
}

void sum(Call& call) {
  const Value x = operand(call, 0);
  const bool is_promoted = x.dtype() == DType::kBool || x.dtype() == DType::kI32;
  if (!call.has("dtype") && is_integer(x.dtype()) && bytes_of(x.dtype()) < 4) {
    call.refuse(fmt::format("a sum of {} must state its dtype", name_of(x.dtype())));
  }
  const DType dtype = dtype_attribute(call, "dtype", is_promoted ? DType::kI64 : x.dtype());
  call.define(0, cast(reduce_as_asked(call, kAdd, widen(cast(x, dtype))), dtype));
}

void average(Call& call) {
  const Value x = float_operand(call, 0);
  give_like_operand(call, mean(x, reduced_axes(call, x), call.flag("keepdim")));
}

void logsumexp(Call& call) {
  const Value x = float_operand(call, 0);
  give_like_operand(call, log_sum_exp(x, reduced_axes(call, x), call.flag("keepdim")));
}

void p_norm(Call& call) {
  call.ignore("epsilon");  // Only its gradient reads it.
  const Value x = float_operand(call, 0);
  const AxisList axes = axes_or_all({call.integer("axis")}, x, call.flag("asvector"));
  const double order = call.real("porder");
  give_like_operand(call, kfuse::p_norm(x, order, axes, call.flag("keepdim")));
}

template <Primitive kCombiner>
void arg_extreme(Call& call) {
  const Value x = operand(call, 0);
  const AxisList axes = axes_or_all({integer_operand(call, 1)}, x, call.flag("flatten"));
  const Value first = position_of_extreme(kCombiner, x, axes, call.flag("keepdims"));
  call.define(0, cast(first, dtype_attribute(call, "dtype", DType::kI64)));
}

void cumulative_sum(Call& call) {
  if (call.flag("exclusive") || call.flag("reverse")) call.refuse("it is exclusive or reversed");
  const Value x = widen(operand(call, 0));
  const Value row = call.flag("flatten") ? reshape(x, {-1}) : x;
  give_like_operand(call, row.rank() == 0 ? row : scan(kAdd, row, integer_operand(call, 1)));
}

template <Value (*kFormula)(Value, std::span<const int64_t>)>
void along_axis(Call& call) {
  const Value x = float_operand(call, 0);
  give_like_operand(call, kFormula(x, reduced_axes(call, x)));
}

// Norms. The statistics that they save for their gradients are not defined.

// The scale and the bias are the optional operands 1 and 2.
Affine affine_operands(Call& call) {
  return {optional_operand(call, 1), optional_operand(call, 2)};
}

// Its scale and its bias are flat.
void layer_norm(Call& call) {
  const Value x = float_operand(call, 0);
  const int first = checked_axis(call.integer("begin_norm_axis"), x.rank());
  const Shape shape = x.shape();
  const Shape row(shape.begin() + first, shape.end());
  Affine affine = affine_operands(call);
  if (affine.scale) affine.scale = reshape(*affine.scale, row);
  if (affine.bias) affine.bias = reshape(*affine.bias, row);
  give_like_operand(call,
                    kfuse::layer_norm(x, axes_from(first, x), affine, call.real("epsilon")).y);
}

void group_norm(Call& call) {
  const Value x = float_operand(call, 0);
  const int64_t groups = call.integer("groups");
  const auto norm = [&](Value images) {
    return kfuse::group_norm(images, groups, affine_operands(call), call.real("epsilon"));
  };
  give_like_operand(
      call, has_channels_last(call) ? channels_to_last(norm(channels_to_second(x))) : norm(x));
}

void instance_norm(Call& call) {
  const Value x = float_operand(call, 0);
  give_like_operand(call, kfuse::instance_norm(x, affine_operands(call), call.real("epsilon")));
}

void batch_norm(Call& call) {
  normalise_batch(call, {.x = operand(call, 0),
                         .has_channels_last = has_channels_last(call),
                         .mean = operand(call, 1),
                         .variance = operand(call, 2),
                         .scale = optional_operand(call, 3),
                         .bias = optional_operand(call, 4)});
}

}  // namespace

std::vector<DialectOp> reduction_ops() {
  return {
      {"all", quantify<kMin>},
      {"amax", combine<kMax>},
      {"amin", combine<kMin>},
      {"any", quantify<kMax>},
      {"argmax", arg_extreme<kMax>},
      {"argmin", arg_extreme<kMin>},
      {"cumsum", cumulative_sum},
      {"logsumexp", logsumexp},
      {"max", combine<kMax>},
      {"mean", average},
      {"min", combine<kMin>},
      {"p_norm", p_norm},
      {"prod", combine<kMul>},
      {"sum", sum},

      {"batch_norm_", batch_norm},
      {"group_norm", group_norm},
      {"instance_norm", instance_norm},
      {"layer_norm", layer_norm},
      {"log_softmax", along_axis<log_softmax>},
      {"softmax", along_axis<softmax>},
  };
}

}  // namespace kfuse::pd::pir
