// The pooling, resizing and transposed convolution of Paddle's saved programs.
#include <algorithm>
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/arithmetic.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/pooling.h"
#include "compiler/ops/resize.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

using enum Primitive;
using Pair = std::array<int64_t, 2>;

// The limit on a window, a stride or a padding is far beyond any use, and cannot overflow a size.
constexpr int64_t kMaxImageArgument = int64_t{1} << 24;

// Each formula takes [images, channels, height, width].
template <Value (*kFormula)(Call&, Value)>
void of_images(Call& call) {
  const Value x = require_float(call, operand(call, 0));
  if (x.rank() != 4) fail(invalid_argument("x must have 4 axes"));
  const Value result = call.has("data_format") && has_channels_last(call)
                           ? channels_to_last(kFormula(call, channels_to_second(x)))
                           : kFormula(call, x);
  call.define(0, cast(result, x.dtype()));
}

Pair pair_of(std::string_view name, std::span<const int64_t> numbers, int64_t least) {
  const auto fits = [&](int64_t number) { return number >= least && number <= kMaxImageArgument; };
  if (numbers.size() != 2 || !std::ranges::all_of(numbers, fits)) {
    fail(invalid_argument("{} must be 2 numbers from {} to 2^24", name, least));
  }
  return {numbers[0], numbers[1]};
}

// The padding before and after an axis of space. "paddings" has one or two numbers for each axis.
Pair padding_of(Call& call, int k) {
  const std::vector<int64_t> given = call.integers("paddings");
  if (call.text("padding_algorithm", "EXPLICIT") == "VALID") return {0, 0};
  if (given.size() == 4) return pair_of("paddings", std::span(given).subspan(k * 2L, 2), 0);
  const int64_t both = pair_of("paddings", given, 0)[k];
  return {both, both};
}

bool pads_to_same_size(Call& call) { return call.text("padding_algorithm", "") == "SAME"; }

// Pooling.

Slide slide_along(Call& call, int k, int64_t taps, const Expr& size) {
  const auto [before, after] = padding_of(call, k);
  Slide slide{taps, pair_of("strides", call.integers("strides"), 1)[k], 1, before, after};
  if (pads_to_same_size(call)) slide = padded_to_same(slide, size, true);
  const bool rounds_up = call.flag("ceil_mode", false);
  check_slide(slide);
  slide.stops = max(count_stops(slide, size, rounds_up), 0);
  const Expr slack = size + slide.before + slide.after - taps;
  if (rounds_up && slide.stops != max(ceil_div(slack, slide.stride) + 1, 0)) {
    call.refuse("its last window may lie wholly in the padding");
  }
  // Paddle's division rounds toward zero, so a window that is a little too long still stops once.
  const Expr reach = slack + slide.stride + (rounds_up ? slide.stride - 1 : 0);
  slide.stops = max(slide.stops, min(reach, 1));
  return slide;
}

Value sliding_pool(Call& call, Value x, Pair taps, bool takes_maximum) {
  std::array slides = {slide_along(call, 0, taps[0], x.size(2)),
                       slide_along(call, 1, taps[1], x.size(3))};
  if (takes_maximum) return max_pool(x, slides);
  const Value sums = sum_pool(x, slides);
  for (Slide& slide : slides) slide.after = slide.before;  // As Paddle counts padding.
  return sums / taps_within(x, slides, !call.flag("exclusive"));
}

Value adaptive_pool(Value x, Pair counts, bool takes_maximum) {
  const Shape shape = {x.size(0), x.size(1), counts[0], counts[1]};
  return takes_maximum ? adaptive_max_pool(x, shape, 2) : adaptive_average_pool(x, shape, 2);
}

Value pooled(Call& call, Value x, std::span<const int64_t> kernel_size, bool takes_maximum) {
  for (const char* name : {"ceil_mode", "exclusive", "padding_algorithm", "paddings", "strides"}) {
    call.ignore(name);  // Where the kind of pool has no use for it.
  }
  x = widen(x);
  const bool is_adaptive = call.flag("adaptive");
  if (call.flag("global_pooling")) return adaptive_pool(x, {1, 1}, takes_maximum);
  const Pair sizes = pair_of("kernel_size", kernel_size, 1);
  return is_adaptive ? adaptive_pool(x, sizes, takes_maximum)
                     : sliding_pool(call, x, sizes, takes_maximum);
}

Value pool2d(Call& call, Value x) {
  const std::string kind = call.text("pooling_type");
  if (kind != "max" && kind != "avg") call.refuse("the pooling type is " + quote(kind));
  return pooled(call, x, integers_operand(call, 1), kind == "max");
}

// The indices are not defined.
Value max_pool2d_with_index(Call& call, Value x) {
  return pooled(call, x, call.integers("kernel_size"), true);
}

// Resizing. Positions are computed in floats as Paddle computes them, to pick the same pixels.

struct Resize {
  Expr count;
  double scale = 0;  // The scale that gave the count, if one did.
};

Expr scaled_size(Call& call, const Expr& size, double scale) {
  if (std::isnan(scale) || scale < 1.0 / kMaxImageArgument || scale > kMaxImageArgument) {
    fail(invalid_argument("its scale cannot be {}", scale));
  }
  if (const auto fixed = size.constant()) {
    const double count = static_cast<double>(*fixed) * scale;
    return static_cast<int64_t>(std::min<double>(count, 2 * kMaxElements));
  }
  constexpr int64_t kParts = 256;
  const double parts = scale * kParts;
  if (parts != std::floor(parts)) call.refuse(fmt::format("it scales a symbol by {}", scale));
  return floor_div(size * static_cast<int64_t>(parts), kParts);
}

// The sizes are in an operand, or follow from scales, or else are attributes.
Resize resize_along(Call& call, Value x, int k) {
  for (const char* name : {"interp_method", "out_d"}) call.ignore(name);
  const int64_t stated = call.integer(k == 0 ? "out_h" : "out_w");
  const std::vector<double> scales = reals(call, "scale");
  const Shape sizes = sizes_operand(call, list_operand(call, 2).empty() ? 1 : 2);
  if (optional_operand(call, 3)) call.refuse("its scale is a tensor");
  if (sizes.size() == 2 && scales.empty()) return {sizes[k]};
  if (sizes.empty() && scales.empty()) return {stated};
  if (sizes.empty() && scales.size() == 2) {
    return {scaled_size(call, x.size(2 + k), scales[k]), scales[k]};
  }
  call.refuse("it has neither 2 sizes nor 2 scales");
}

// A single new pixel is the first old one.
Value ratio_of(Call& call, Value x, const Expr& size, const Resize& resize) {
  const auto real = [&](const Expr& number) { return cast(x.builder().index(number), x.dtype()); };
  const int corner = call.flag("align_corners") ? 1 : 0;
  const Value old_pixels = real(size - corner);
  const Value ratio = corner == 0 && resize.scale > 0
                          ? like(x, 1 / resize.scale)
                          : old_pixels / real(max(resize.count - corner, 1));
  return ratio * real(min(resize.count - 1, 1));
}

// kSample is given each new pixel's number along the axis, and the ratio of old pixels to new.
template <Value (*kSample)(Call&, Value x, int axis, Value pixel, Value ratio)>
Value resized(Call& call, Value x) {
  Builder& builder = call.builder();
  x = widen(x);
  const std::array resizes = {resize_along(call, x, 0), resize_along(call, x, 1)};
  // Paddle copies an image whose sizes both stay, whatever the scales.
  Expr change = 0;
  for (const int k : {0, 1}) {
    const Expr growth = resizes[k].count - x.size(2 + k);
    change += max(growth, -growth);
  }
  const Value stays = is_false(builder.index(change));
  for (const int k : {0, 1}) {
    const Resize& resize = resizes[k];
    ensure(check_shape({resize.count}));
    const Value pixel = builder.index(Expr::variable(0, resize.count), {resize.count});
    const Value ratio = ratio_of(call, x, x.size(2 + k), resize);
    x = kSample(call, x, 2 + k, cast(pixel, x.dtype()), select(stays, like(x, 1), ratio));
  }
  return x;
}

Value nearest(Call& call, Value x, int axis, Value pixel, Value ratio) {
  call.ignore("align_mode");
  const Value position = pixel * ratio;
  return pixels_at(x, axis, call.flag("align_corners") ? position + like(x, 0.5) : position);
}

Value linear(Call& call, Value x, int axis, Value pixel, Value ratio) {
  const bool is_centred = call.integer("align_mode") == 0 && !call.flag("align_corners");
  const Value offset = like(x, is_centred ? 0.5 : 0);
  const Value position = pointwise(kMax, (pixel + offset) * ratio - offset, like(x, 0));
  return interpolate(x, axis, position);
}

// Transposed convolution.

Value conv2d_transpose(Call& call, Value x) {
  const Value filters = operand(call, 1);
  const Pair strides = pair_of("strides", call.integers("strides"), 1);
  const Pair dilations = pair_of("dilations", call.integers("dilations"), 1);
  const std::vector<int64_t> stated = call.integers("output_padding");
  const Pair extra = stated.empty() ? Pair{} : pair_of("output_padding", stated, 0);
  const Shape sizes = sizes_operand(call, 2);
  const int64_t groups = std::clamp<int64_t>(call.integer("groups"), 1, kMaxImageArgument);
  if (pads_to_same_size(call)) call.refuse("its padding is SAME");
  if (!sizes.empty() && sizes.size() != 2) call.refuse("it does not have 2 output sizes");
  std::vector<TransposedAxis> axes;
  for (int k = 0; k < 2; ++k) {
    const auto [before, after] = padding_of(call, k);
    const Expr size = x.size(2 + k);
    const Expr reach = (filters.size(2 + k) - 1) * dilations[k];
    const Expr natural = (size - 1) * strides[k] + reach + 1 - before - after;
    axes.push_back(
        {strides[k], dilations[k], before, sizes.empty() ? natural + extra[k] : sizes[k]});
  }
  return transposed_convolution(x, filters, std::nullopt, axes, groups);
}

}  // namespace

std::vector<DialectOp> image_ops() {
  return {
      {"bilinear_interp", of_images<resized<linear>>},
      {"conv2d_transpose", of_images<conv2d_transpose>},
      {"depthwise_conv2d_transpose", of_images<conv2d_transpose>},
      {"max_pool2d_with_index", of_images<max_pool2d_with_index>},
      {"nearest_interp", of_images<resized<nearest>>},
      {"pool2d", of_images<pool2d>},
  };
}

}  // namespace kfuse::pd::pir
