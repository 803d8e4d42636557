// The reductions, scans and norms of Paddle's saved programs.
#include <algorithm>
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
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
  const auto over_axes = [&](Primitive combiner, Value terms) {
    return reduce(combiner, terms, axes, call.flag("keepdim"));
  };
  const auto norm = [&](double order) {
    const Value size = pointwise(kAbs, x);
    if (std::isinf(order)) return over_axes(order > 0 ? kMax : kMin, size);
    if (order == 0) return over_axes(kAdd, cast(cast(x, DType::kBool), x.dtype()));
    if (order == 1) return over_axes(kAdd, size);
    if (order == 2) return pointwise(kSqrt, over_axes(kAdd, x * x));
    const Value total = over_axes(kAdd, pointwise(kPow, size, like(x, order)));
    return pointwise(kPow, total, like(x, 1 / order));
  };
  give_like_operand(call, norm(call.real("porder")));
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

Value standardised(Call& call, Value x, int first_axis) {
  const AxisList axes = axes_from(first_axis, x);
  const Moments found = moments(x, axes);
  const Value variance = found.sum_of_squares / element_count(x, axes);
  return found.centred * pointwise(kRsqrt, variance + like(x, call.real("epsilon")));
}

// Applies the optional operands 1 and 2, a scale and a bias, whose elements lie in `shape`.
Value with_affine(Call& call, Value y, const Shape& shape) {
  if (const auto scale = optional_operand(call, 1)) y = y * reshape(cast(*scale, y.dtype()), shape);
  if (const auto bias = optional_operand(call, 2)) y = y + reshape(cast(*bias, y.dtype()), shape);
  return y;
}

void layer_norm(Call& call) {
  const Value x = float_operand(call, 0);
  const int first = checked_axis(call.integer("begin_norm_axis"), x.rank());
  const Shape shape = x.shape();
  const Value y = standardised(call, x, first);
  give_like_operand(call, with_affine(call, y, {shape.begin() + first, shape.end()}));
}

// Of [images, channels, space...].
Value normalised_groups(Call& call, Value x, const Expr& groups) {
  if (x.rank() < 2 || groups.range().min < 1) {
    fail(invalid_argument("it needs a channel axis and at least one group"));
  }
  Shape grouped = x.shape();
  grouped[1] = floor_div(x.size(1), groups);
  grouped.insert(grouped.begin() + 1, groups);
  Shape per_channel(x.rank() - 1, 1);
  per_channel[0] = x.size(1);
  const Value y = reshape(standardised(call, reshape(x, grouped), 2), x.shape());
  return with_affine(call, y, per_channel);
}

void group_norm(Call& call) {
  const Value x = float_operand(call, 0);
  const int64_t groups = call.integer("groups");
  give_like_operand(call, has_channels_last(call) ? channels_to_last(normalised_groups(
                                                        call, channels_to_second(x), groups))
                                                  : normalised_groups(call, x, groups));
}

void instance_norm(Call& call) {
  const Value x = float_operand(call, 0);
  give_like_operand(call, normalised_groups(call, x, x.size(1)));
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
