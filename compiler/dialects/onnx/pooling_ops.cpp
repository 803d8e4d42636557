// ONNX's pooling, over all the axes after the batch and the channels.
#include "compiler/dialects/onnx/ops.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/pooling.h"
#include "compiler/ops/reductions.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

constexpr int kFirstSpatialAxis = 2;

std::vector<Slide> read_slides(Call& call, Value x) {
  if (x.rank() <= kFirstSpatialAxis) fail(invalid_argument("its input has no axis to pool"));
  const size_t count = x.rank() - kFirstSpatialAxis;
  const auto taps = list_of_length(call, "kernel_shape", count, std::nullopt);
  const auto strides = list_of_length(call, "strides", count, 1);
  const auto dilations = list_of_length(call, "dilations", count, 1);
  const auto pads = list_of_length(call, "pads", 2 * count, 0);
  const AutoPad mode = auto_pad(call);
  const bool is_same = mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower;
  const bool rounds_up = call.flag("ceil_mode", false) && !is_same;
  std::vector<Slide> slides;
  for (size_t k = 0; k < count; ++k) {
    const Expr size = x.size(kFirstSpatialAxis + static_cast<int>(k));
    Slide slide{taps[k], strides[k], dilations[k], pads[k], pads[count + k]};
    check_slide(slide);
    slide.stops = max(count_stops(slide, size, rounds_up), 0);
    slides.push_back(is_same ? padded_to_same(slide, size, mode == AutoPad::kSameUpper) : slide);
  }
  return slides;
}

// Positions count over the whole of x. Within one image's channel, the first axis may vary fastest.
Value positions_of_maxima(Value x, std::span<const Slide> slides, bool is_column_major) {
  Builder& builder = x.builder();
  const Value within = max_pool_positions(x, slides);
  const Strides strides = row_major_strides(x.shape());
  const Shape planes = {x.size(0), x.size(1)};
  const Coordinates plane = axis_variables(planes);
  const Value start = with_trailing_axes(
      builder.index(plane[0] * strides[0] + plane[1] * strides[1], planes), x.rank() - 2);
  if (!is_column_major) return start + within;
  Value position = like(within, 0);
  for (int axis = x.rank() - 1; axis >= kFirstSpatialAxis; --axis) {
    const Value size = builder.index(x.size(axis));
    const Value steps = pointwise(Primitive::kTruncDiv, within, builder.index(strides[axis]));
    const Value coordinate = pointwise(Primitive::kRem, steps, size);
    position = position * size + coordinate;
  }
  return start + position;
}

Value pool_maxima(Call& call) {
  const Value x = call.input(0);
  const std::vector<Slide> slides = read_slides(call, x);
  const bool is_column_major = call.flag("storage_order", false);
  if (call.wants(1)) call.define(1, positions_of_maxima(x, slides, is_column_major));
  return max_pool(x, slides);
}

// The p-norm of the elements that `sum` adds up.
Value norm_by(Call& call, absl::FunctionRef<Value(Value)> sum) {
  const Value x = widen(float_input(call, 0));
  const int64_t p = call.integer("p", 2);
  if (p < 1) fail(invalid_argument("p must be positive, not {}", p));
  return cast(p_norm(x, static_cast<double>(p), sum), call.input(0).dtype());
}

Value pool_norms(Call& call) {
  const std::vector<Slide> slides = read_slides(call, call.input(0));
  return norm_by(call, [&](Value x) { return sum_pool(x, slides); });
}

Value global_norm(Call& call) {
  return norm_by(call, [](Value x) {
    return reduce(Primitive::kAdd, x, axes_from(kFirstSpatialAxis, x), true);
  });
}

Value pool_averages(Call& call) {
  const Value x = widen(float_input(call, 0));
  const std::vector<Slide> slides = read_slides(call, x);
  const bool counts_padding = call.flag("count_include_pad", false);
  const Value total = sum_pool(x, slides);
  return cast(total / taps_within(x, slides, counts_padding), call.input(0).dtype());
}

Value global_maximum(Call& call) {
  const Value x = call.input(0);
  return reduce(Primitive::kMax, x, axes_from(kFirstSpatialAxis, x), true);
}

Value global_average(Call& call) {
  const Value x = float_input(call, 0);
  return cast(mean(widen(x), axes_from(kFirstSpatialAxis, x), true), x.dtype());
}

}  // namespace

std::vector<DialectOp> pooling_ops() {
  return {
      {"AveragePool", takes<1, pool_averages>}, {"GlobalAveragePool", takes<1, global_average>},
      {"GlobalLpPool", takes<1, global_norm>},  {"GlobalMaxPool", takes<1, global_maximum>},
      {"LpPool", takes<1, pool_norms>},         {"MaxPool", takes<1, pool_maxima>},
  };
}

}  // namespace kfuse::onnx_ops
