// ONNX's softmaxes and normalisations, which are made of reductions.
#include <limits>

#include "compiler/dialects/onnx/ops.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/pooling.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

std::vector<int64_t> trailing_axes(Call& call, Value x, int64_t default_axis) {
  return axes_from(checked_axis(call.integer("axis", default_axis), x.rank()), x);
}

// Before opset 13 a row is all the axes from `axis` on, and since then that axis alone.
template <Value (*kFormula)(Value, std::span<const int64_t>)>
Value over_rows(Call& call) {
  const Value x = float_input(call, 0);
  const std::vector<int64_t> axes =
      call.version() < 13 ? trailing_axes(call, x, 1) : std::vector{call.integer("axis", -1)};
  return cast(kFormula(widen(x), axes), x.dtype());
}

// ONNX's tests ask for a log-probability near 0 to its last digits, which the logarithm of a sum
// near 1 would lose. So the maximum's own term, 1, is kept out of the sum.
Value precise_log_softmax(Value x, std::span<const int64_t> axes) {
  const Value shifted = x - reduce(Primitive::kMax, x, axes, true);
  const Value is_maximum = pointwise(Primitive::kEq, shifted, like(x, 0));
  const Value term = pointwise(Primitive::kExp, shifted);
  const Value others = reduce(Primitive::kAdd, select(is_maximum, like(x, 0), term), axes, true);
  const Value maxima = reduce(Primitive::kAdd, cast(is_maximum, x.dtype()), axes, true);
  return shifted - pointwise(Primitive::kLog1p, others + (maxima - like(x, 1)));
}

Value hardmax(Value x, std::span<const int64_t> axes) {
  Expr position = 0;
  for (const int64_t axis : axes) {
    const int along = checked_axis(axis, x.rank());
    position = position * x.size(axis) + Expr::variable(along, x.size(axis));
  }
  const Value first = position_of_extreme(Primitive::kMax, x, axes, true);
  return cast(pointwise(Primitive::kEq, first, x.builder().index(position, x.shape())), x.dtype());
}

DType stash_type(Call& call) {
  const DType dtype = dtype_attribute(call, "stash_type", DType::kF32);
  if (!is_float(dtype)) call.refuse("stash_type must be a float");
  return dtype;
}

// `stash_type` is the least precision to compute in: a float64 input is not narrowed.
Value stashed_input(Call& call) {
  const Value x = widen(float_input(call, 0));
  return stash_type(call) == DType::kF64 ? cast(x, DType::kF64) : x;
}

Value inverse_root(Call& call, Value mean_square) {
  const Value epsilon = like(mean_square, call.real("epsilon", 1e-5F));
  return pointwise(Primitive::kRsqrt, mean_square + epsilon);
}

// A scale or a bias, which may be broadcast to x but not the other way.
Value parameter(Call& call, int position, Value x) {
  return broadcast_to(cast(float_input(call, position), x.dtype()), x.shape());
}

Value layer_normalization(Call& call) {
  const Value x = stashed_input(call);
  const std::vector<int64_t> axes = trailing_axes(call, x, -1);
  const auto [row_mean, centred, sum_of_squares] = moments(x, axes);
  const Value inverse = inverse_root(call, sum_of_squares / element_count(x, axes));
  call.define(1, cast(row_mean, stash_type(call)));
  call.define(2, cast(inverse, stash_type(call)));
  Value y = centred * inverse;
  y = y * parameter(call, 1, x);
  if (call.optional_input(2)) y = y + parameter(call, 2, x);
  return cast(y, call.input(0).dtype());
}

Value rms_normalization(Call& call) {
  const Value x = stashed_input(call);
  const Value y = x * inverse_root(call, mean(x * x, trailing_axes(call, x, -1), true));
  return cast(y * parameter(call, 1, x), call.input(1).dtype());
}

// An input that has a number for each channel of x, in x's dtype. A lone axis is one channel.
Value channel_input(Call& call, int position, Value x) {
  const Value numbers = cast(float_input(call, position), x.dtype());
  return x.rank() == 1 ? reshape(numbers, {}) : along_axis(numbers, x, 1);
}

// Inputs 1 and 2 scale and shift each channel.
Value with_scale_and_bias(Call& call, Value x) {
  const Value scaled = x * channel_input(call, 1, x);
  return scaled + channel_input(call, 2, x);
}

Value standardized(Call& call, Value x, std::span<const int64_t> axes) {
  const Moments found = moments(x, axes);
  return found.centred * inverse_root(call, found.sum_of_squares / element_count(x, axes));
}

Value batch_normalization(Call& call) {
  const Value x = widen(float_input(call, 0));
  const double momentum = call.real("momentum", 0.9F);
  std::array statistics{channel_input(call, 3, x), channel_input(call, 4, x)};
  // Before opset 14 a node trains if it has more outputs, which have other meanings.
  if (call.version() < 14 && call.output_count() > 1) call.refuse("it trains, before opset 14");
  if (call.flag("training_mode", false)) {
    std::vector<int64_t> axes = axes_from(2, x);
    axes.push_back(0);
    const Moments found = moments(x, axes);
    const std::array running = statistics;
    statistics = {found.mean, found.sum_of_squares / element_count(x, axes)};
    for (int k = 0; k < 2; ++k) {
      const Value kept = running[k] * like(x, momentum);
      const Value updated = kept + statistics[k] * like(x, 1 - momentum);
      const Value given = call.input(3 + k);
      call.define(1 + k, cast(reshape(updated, given.shape()), given.dtype()));
    }
  }
  const Value centred = x - statistics[0];
  const Value y = centred * inverse_root(call, statistics[1]);
  return cast(with_scale_and_bias(call, y), call.input(0).dtype());
}

Value instance_normalization(Call& call) {
  const Value x = widen(float_input(call, 0));
  const Value y = standardized(call, x, axes_from(2, x));
  return cast(with_scale_and_bias(call, y), call.input(0).dtype());
}

Value group_normalization(Call& call) {
  const Value x = stashed_input(call);
  const int64_t groups = call.integer("num_groups");
  if (groups < 1) fail(invalid_argument("num_groups must be positive"));
  const Expr channels = x.size(1);
  Shape shape = x.shape();
  shape[1] = floor_div(channels, groups);
  shape.insert(shape.begin() + 1, groups);
  const Value grouped = reshape(x, shape);
  const Value y = standardized(call, grouped, axes_from(2, grouped));
  // Before opset 21 each group has a scale and a bias, and since then each channel.
  const Value shifted = with_scale_and_bias(call, call.version() < 21 ? y : reshape(y, x.shape()));
  return cast(reshape(shifted, x.shape()), call.input(0).dtype());
}

Value mean_variance_normalization(Call& call) {
  const Value x = widen(float_input(call, 0));
  std::vector<int64_t> axes =
      call.has("axes") ? call.integers("axes") : std::vector<int64_t>{0, 2, 3};
  if (axes.empty()) axes = axes_from(0, x);
  const Moments found = moments(x, axes);
  const Value spread = pointwise(Primitive::kSqrt, found.sum_of_squares / element_count(x, axes));
  const Value epsilon = like(x, call.real("epsilon", 1e-9F));
  return cast(found.centred / (spread + epsilon), call.input(0).dtype());
}

// A row is first divided by its largest magnitude, so that its squares neither overflow nor vanish.
Value lp_normalization(Call& call) {
  const Value x = widen(float_input(call, 0));
  const std::array axes{call.integer("axis", -1)};
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail(invalid_argument("p must be 1 or 2, not {}", p));
  const Value largest = reduce(Primitive::kMax, pointwise(Primitive::kAbs, x), axes, true);
  const Value zero = like(x, 0);
  const Value is_finite =
      pointwise(Primitive::kLt, largest, like(x, std::numeric_limits<double>::infinity()));
  const Value unit = x / select(is_finite, largest, like(x, 1));
  const Value total =
      reduce(Primitive::kAdd, p == 1 ? pointwise(Primitive::kAbs, unit) : unit * unit, axes, true);
  const Value y = unit / (p == 1 ? total : pointwise(Primitive::kSqrt, total));
  return cast(select(pointwise(Primitive::kEq, largest, zero), zero, y), call.input(0).dtype());
}

Value local_response_normalization(Call& call) {
  const Value x = widen(float_input(call, 0));
  const int64_t size = call.integer("size");
  Slide slide{.taps = size, .stops = x.size(1)};
  check_slide(slide);
  slide.before = (size - 1) / 2;
  slide.after = size / 2;
  const Value energy = channels_to_second(sum_pool(channels_to_last(x * x), std::array{slide}));
  const Value scaled = energy * like(x, call.real("alpha", 1e-4F) / static_cast<double>(size));
  const Value base = scaled + like(x, call.real("bias", 1));
  const Value divisor = pointwise(Primitive::kPow, base, like(x, call.real("beta", 0.75)));
  return cast(x / divisor, call.input(0).dtype());
}

}  // namespace

std::vector<DialectOp> normalization_ops() {
  return {
      {"BatchNormalization", takes<5, batch_normalization>},
      {"GroupNormalization", takes<3, group_normalization>},
      {"Hardmax", takes<1, over_rows<hardmax>>},
      {"InstanceNormalization", takes<3, instance_normalization>},
      {"LRN", takes<1, local_response_normalization>},
      {"LayerNormalization", takes<3, layer_normalization>},
      {"LogSoftmax", takes<1, over_rows<precise_log_softmax>>},
      {"LpNormalization", takes<1, lp_normalization>},
      {"MeanVarianceNormalization", takes<1, mean_variance_normalization>},
      {"RMSNormalization", takes<2, rms_normalization>},
      {"Softmax", takes<1, over_rows<softmax>>},
  };
}

}  // namespace kfuse::onnx_ops
