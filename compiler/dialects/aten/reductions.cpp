// PyTorch's reductions and scans, and softmax.
#include <algorithm>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/normalizations.h"
#include "compiler/ops/reductions.h"

namespace kfuse::aten {
namespace {

using enum Primitive;

// The axes that `dim` names, which are all of them if it names none.
std::vector<int64_t> reduced_axes(Call& call, Value x) {
  std::vector<int64_t> axes = call.integers("dim");
  for (int64_t& axis : axes) axis = checked_axis(axis, std::max(x.rank(), 1));
  return axes.empty() || x.rank() == 0 ? axes_from(0, x) : axes;
}

Value reduce_as_asked(Call& call, Primitive combiner, Value x) {
  return reduce(combiner, x, reduced_axes(call, x), call.flag("keepdim", false));
}

// `self`, converted to the result's dtype, in the type that accumulates it.
Value summand(Call& call) {
  call.ignore("dtype");
  return widen(to_dtype(call, tensor(call), result_type(call).dtype));
}

template <Primitive kCombiner>
void accumulate(Call& call) {
  const Value x = summand(call);
  give(call, reduce_as_asked(call, primitive_for(kCombiner, x.dtype()), x));
}

template <Primitive kCombiner>
void cumulative(Call& call) {
  const Value x = summand(call);
  const int axis = axis_of(call, x);
  give(call, x.rank() == 0 ? x : scan(primitive_for(kCombiner, x.dtype()), x, axis));
}

// The position is that of the last NaN so far, or else of the last extreme.
template <Primitive kCombiner>
void running_extreme(Call& call) {
  const Value given = tensor(call);
  const int axis = axis_of(call, given);
  const Value x = given.rank() == 0 ? reshape(given, {1}) : given;
  const Value extremes = scan(kCombiner, x, axis);
  const Value leads = pointwise(kOr, pointwise(kEq, x, extremes), pointwise(kNe, x, x));
  const Value positions = call.builder().index(axis_variables(x.shape())[axis], x.shape());
  give(call, reshape(extremes, given.shape()));
  give(call, reshape(scan(kMax, select(leads, positions, like(positions, 0)), axis), given.shape()),
       1);
}

void average(Call& call) {
  const Value x = summand(call);
  give(call, mean(x, reduced_axes(call, x), call.flag("keepdim", false)));
}

template <Primitive kCombiner>
void extreme(Call& call) {
  give(call, reduce_as_asked(call, kCombiner, tensor(call)));
}

template <Primitive kCombiner>
void quantifier(Call& call) {
  const Value x = cast(tensor(call), DType::kBool);
  // Only here does an empty list of axes mean none.
  const bool reduces_nothing = call.has("dim") && call.integers("dim").empty();
  call.ignore("keepdim");
  give(call, reduces_nothing ? x : reduce_as_asked(call, kCombiner, x));
}

Value position_of_extreme(Call& call, Primitive combiner) {
  const Value x = tensor(call);
  return kfuse::position_of_extreme(combiner, x, reduced_axes(call, x),
                                    call.flag("keepdim", false));
}

template <Primitive kCombiner>
void arg_extreme(Call& call) {
  give(call, position_of_extreme(call, kCombiner));
}

template <Primitive kCombiner>
void extreme_and_position(Call& call) {
  extreme<kCombiner>(call);
  give(call, position_of_extreme(call, kCombiner), 1);
}

// The mean is a second result, where the op has one.
template <bool kTakesRoot>
void variance(Call& call) {
  const Value x = widen(tensor(call));
  const std::vector<int64_t> axes = reduced_axes(call, x);
  const Moments found = moments(x, axes);
  const Value correction =
      call.has("correction") ? cast(tensor(call, "correction"), x.dtype()) : like(x, 1);
  const Value freedom = pointwise(kMax, element_count(x, axes) - correction, like(x, 0));
  const Value spread = found.sum_of_squares / freedom;
  call.ignore("keepdim");
  const Shape shape = result_type(call).shape;
  give(call, reshape(kTakesRoot ? pointwise(kSqrt, spread) : spread, shape));
  if (call.output_count() > 1) give(call, reshape(found.mean, shape), 1);
}

template <Value (*kFormula)(Value, std::span<const int64_t>)>
void normalise(Call& call) {
  call.ignore("half_to_float");
  const Value x = widen(tensor(call));
  give(call, kFormula(x, reduced_axes(call, x)));
}

}  // namespace

std::vector<DialectOp> reduction_ops() {
  return {
      {"sum.default", accumulate<kAdd>},
      {"sum.dim_IntList", accumulate<kAdd>},
      {"prod.default", accumulate<kMul>},
      {"prod.dim_int", accumulate<kMul>},
      {"cumsum.default", cumulative<kAdd>},
      {"cumprod.default", cumulative<kMul>},
      {"cummin.default", running_extreme<kMin>},
      {"cummax.default", running_extreme<kMax>},
      {"mean.default", average},
      {"mean.dim", average},
      {"amin.default", extreme<kMin>},
      {"amax.default", extreme<kMax>},
      {"min.default", extreme<kMin>},
      {"max.default", extreme<kMax>},
      {"min.dim", extreme_and_position<kMin>},
      {"max.dim", extreme_and_position<kMax>},
      {"argmin.default", arg_extreme<kMin>},
      {"argmax.default", arg_extreme<kMax>},
      {"all.default", quantifier<kMin>},
      {"all.dim", quantifier<kMin>},
      {"all.dims", quantifier<kMin>},
      {"any.default", quantifier<kMax>},
      {"any.dim", quantifier<kMax>},
      {"any.dims", quantifier<kMax>},
      {"var.correction", variance<false>},
      {"var_mean.correction", variance<false>},
      {"std.correction", variance<true>},
      {"std_mean.correction", variance<true>},
      {"_softmax.default", normalise<softmax>},
      {"_log_softmax.default", normalise<log_softmax>},
  };
}

}  // namespace kfuse::aten
