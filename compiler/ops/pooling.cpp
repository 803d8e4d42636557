#include "compiler/ops/pooling.h"

#include <algorithm>

#include "compiler/ops/formulas.h"
#include "compiler/ops/reductions.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Keeps the product of any two steps below kMaxElements.
constexpr int64_t kMaxSlideStep = int64_t{1} << 24;

int first_pooled_axis(Value x, std::span<const Slide> slides) {
  return x.rank() - static_cast<int>(slides.size());
}

// The pooled axes count stops, and one more axis for each counts its taps.
Value windows_of(Value x, std::span<const Slide> slides, Scalar filler) {
  const int first = first_pooled_axis(x, slides);
  Shape shape = x.shape();
  for (int k = 0; k < std::ssize(slides); ++k) {
    const Slide& slide = slides[k];
    const Expr reach = (slide.stops - 1) * slide.stride + slide.span() - slide.before;
    const Expr overhang = max(reach - x.size(first + k), 0);
    // A constant bound on it keeps the padded tensor's index simple.
    const bool has_small_bound = overhang.range().max <= slide.span() + slide.stride;
    x = pad(x, first + k, slide.before, has_small_bound ? overhang.range().max : overhang,
            x.builder().fill(filler));
    shape[first + k] = slide.stops;
    shape.push_back(slide.taps);
  }
  ensure(check_shape(shape));
  const Coordinates at = axis_variables(shape);
  IndexMap map(at.begin(), at.begin() + x.rank());
  for (int k = 0; k < std::ssize(slides); ++k) {
    map[first + k] = at[first + k] * slides[k].stride + at[x.rank() + k] * slides[k].dilation;
  }
  return view(x, shape, map);
}

Value pool(Primitive combiner, Value x, std::span<const Slide> slides) {
  const Value windows = windows_of(x, slides, identity_of(combiner, x.dtype()));
  return reduce(combiner, windows, axes_from(x.rank(), windows), false);
}

// The last axes of `windows` are `taps`. `positions` is broadcast to it, and is the highest i64
// where a tap lies on no element.
Value position_of_maximum(Value windows, Value positions, std::span<const int64_t> taps) {
  using enum Primitive;
  Builder& builder = windows.builder();
  const Scalar nowhere = Scalar::highest(DType::kI64);
  // The least key wins. That of a NaN is its position's complement, which is negative.
  const Value is_maximum = pointwise(kEq, windows, reduce(kMax, windows, taps, true));
  const Value keys = select(pointwise(kNe, windows, windows), pointwise(kNot, positions),
                            select(is_maximum, positions, builder.fill(nowhere)));
  const Value least = reduce(kMin, keys, taps, false);
  return select(pointwise(kEq, least, builder.fill(nowhere)), like(least, -1),
                pointwise(kMax, least, pointwise(kNot, least)));
}

// The position of each element of x, in row-major order over its last axes.
Value pooled_positions(Value x, int axis_count) {
  return flat_positions(x, axes_from(x.rank() - axis_count, x));
}

Value adaptive_taps(Value x, const Shape& shape, int axis_count, Scalar filler) {
  return along_stretches(x, adaptive_windows(x, shape, axis_count), filler);
}

}  // namespace

void check_slide(const Slide& slide) {
  const auto [least, most] = std::minmax({slide.taps, slide.stride, slide.dilation});
  if (least < 1) fail(invalid_argument("a window's size, stride and dilation must be positive"));
  if (slide.before.range().min < 0 || slide.after.range().min < 0) {
    fail(invalid_argument("a window's padding cannot be negative"));
  }
  if (most > kMaxSlideStep ||
      std::max(slide.before.range().max, slide.after.range().max) > kMaxElements) {
    fail(unimplemented("the window is too large"));
  }
}

Expr count_stops(const Slide& slide, const Expr& size, bool rounds_up) {
  // How far past the end of the axis the last window may start.
  Expr slack = slide.after - slide.span();
  if (rounds_up) slack = min(slack + slide.stride, 0) - 1;
  return floor_div(slide.before + size + slack, slide.stride) + 1;
}

Slide padded_to_same(Slide slide, const Expr& size, bool is_larger_after) {
  const Expr last_stride = mod(size - 1, slide.stride) + 1;
  const Expr total = max(slide.span() - last_stride, 0);
  slide.before = is_larger_after ? floor_div(total, 2) : ceil_div(total, 2);
  slide.after = is_larger_after ? ceil_div(total, 2) : floor_div(total, 2);
  slide.stops = ceil_div(size, slide.stride);
  return slide;
}

Value max_pool(Value x, std::span<const Slide> slides) { return pool(Primitive::kMax, x, slides); }

Value max_pool_positions(Value x, std::span<const Slide> slides) {
  Builder& builder = x.builder();
  const Shape whole = x.shape();
  const Shape pooled(whole.begin() + first_pooled_axis(x, slides), whole.end());
  const Scalar nowhere = Scalar::highest(DType::kI64);
  const Expr flat = offset_of(axis_variables(pooled), row_major_strides(pooled));
  const Value positions = windows_of(builder.index(flat, pooled), slides, nowhere);
  const Value windows = windows_of(x, slides, identity_of(Primitive::kMax, x.dtype()));
  return position_of_maximum(windows, positions, axes_from(x.rank(), windows));
}

Value sum_pool(Value x, std::span<const Slide> slides) { return pool(Primitive::kAdd, x, slides); }

Value taps_within(Value x, std::span<const Slide> slides, bool counts_padding) {
  Builder& builder = x.builder();
  Shape stops;
  for (const Slide& slide : slides) stops.push_back(slide.stops);
  Value product = builder.index(1, stops);
  for (int k = 0; k < std::ssize(slides); ++k) {
    const Slide& slide = slides[k];
    // These three count from the start of the padding.
    const Expr start = Expr::variable(k, slide.stops) * slide.stride;
    const Expr low = counts_padding ? 0 : slide.before;
    const Expr high =
        slide.before + x.size(k - std::ssize(slides)) + (counts_padding ? slide.after : 0);
    const Expr first_tap = max(ceil_div(low - start, slide.dilation), 0);
    const Expr end_tap = min(ceil_div(high - start, slide.dilation), slide.taps);
    product = product * builder.index(max(end_tap - first_tap, 0), stops);
  }
  return cast(product, x.dtype());
}

std::vector<Stretch> covering_windows(Value x, Value pooled, std::span<const Slide> slides) {
  if (pooled.rank() != x.rank()) fail(invalid_argument("its tensors differ in rank"));
  std::vector<Stretch> covers;
  for (int k = 0; k < std::ssize(slides); ++k) {
    const Slide& slide = slides[k];
    const int axis = x.rank() - static_cast<int>(slides.size()) + k;
    const Expr place = Expr::variable(axis, x.size(axis)) + slide.before;
    covers.push_back({axis, x.size(axis), max(ceil_div(place - slide.span() + 1, slide.stride), 0),
                      min(floor_div(place, slide.stride) + 1, pooled.size(axis)),
                      ceil_div(slide.span(), slide.stride)});
  }
  return covers;
}

Value adaptive_max_pool(Value x, const Shape& shape, int axis_count) {
  const Value windows = adaptive_taps(x, shape, axis_count, Scalar::lowest(x.dtype()));
  return reduce(Primitive::kMax, windows, axes_from(x.rank(), windows), false);
}

Value adaptive_max_pool_positions(Value x, const Shape& shape, int axis_count) {
  const Value windows = adaptive_taps(x, shape, axis_count, Scalar::lowest(x.dtype()));
  const Value positions = adaptive_taps(pooled_positions(x, axis_count), shape, axis_count,
                                        Scalar::highest(DType::kI64));
  return position_of_maximum(windows, positions, axes_from(x.rank(), windows));
}

Value adaptive_average_pool(Value x, const Shape& shape, int axis_count) {
  const std::vector<Stretch> windows = adaptive_windows(x, shape, axis_count);
  const bool is_global =
      std::ranges::all_of(windows, [](const Stretch& each) { return each.count == 1; });
  if (is_global) return mean(x, axes_from(x.rank() - axis_count, x), true);
  const Value sums = sum_of_stretches(x, windows);
  return sums / window_sizes(sums, windows);
}

Value gradient_of_max_pool(Value x, Value gradient, Value positions,
                           std::span<const Stretch> covers) {
  const auto axis_count = static_cast<int>(covers.size());
  const Value named = along_stretches(broadcast_to(positions, gradient.shape()), covers,
                                      Scalar::highest(positions.dtype()));
  const Value is_chosen = pointwise(
      Primitive::kEq, named, with_trailing_axes(pooled_positions(x, axis_count), axis_count));
  const Value offered = along_stretches(gradient, covers, Scalar::from_real(gradient.dtype(), 0));
  const Value shares = select(is_chosen, offered, like(gradient, 0));
  return reduce(Primitive::kAdd, shares, axes_from(x.rank(), shares), false);
}

}  // namespace kfuse
