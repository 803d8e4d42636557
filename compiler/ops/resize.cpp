#include "compiler/ops/resize.h"

#include <cmath>
#include <initializer_list>
#include <vector>

#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Each tap is a gather of its own.
constexpr int kMaxResizeTaps = 64;

struct Tap {
  Value pixel;
  Value weight;
};

// The coefficients start with that of the highest power.
Value polynomial(Value x, std::initializer_list<double> coefficients) {
  Value sum = like(x, 0);
  for (const double coefficient : coefficients) {
    const Value raised = sum * x;
    sum = raised + like(x, coefficient);
  }
  return sum;
}

Value filter_weight(const ResizeFilter& filter, Value distance) {
  const Value one = like(distance, 1);
  if (filter.kind == ResizeFilter::Kind::kTriangle) {
    return one - pointwise(Primitive::kMin, distance, one);
  }
  // The cubic's outer piece is 0 at a distance of 2.
  const double a = filter.cubic_slope;
  const Value inner = polynomial(distance, {a + 2, -a - 3, 0, 1});
  const Value outer = polynomial(pointwise(Primitive::kMin, distance, like(distance, 2)),
                                 {a, -5 * a, 8 * a, -4 * a});
  return select(pointwise(Primitive::kLe, distance, one), inner, outer);
}

std::vector<Tap> taps_around(Value positions, const ResizeFilter& filter) {
  const bool is_triangle = filter.kind == ResizeFilter::Kind::kTriangle;
  const double reach = std::ceil((is_triangle ? 1 : 2) / filter.squeeze);
  if (std::isnan(reach) || reach < 1 || 2 * reach > kMaxResizeTaps) {
    fail(unimplemented("its filter would span more than {} pixels", kMaxResizeTaps));
  }
  const Value below = pointwise(Primitive::kFloor, positions);
  if (is_triangle && filter.squeeze == 1) {
    const Value one = like(positions, 1);
    const Value fraction = positions - below;
    return {{below, one - fraction}, {below + one, fraction}};
  }
  std::vector<Tap> taps;
  for (int offset = 1 - static_cast<int>(reach); offset <= reach; ++offset) {
    const Value pixel = below + like(below, offset);
    const Value distance = pointwise(Primitive::kAbs, pixel - positions);
    taps.push_back({pixel, filter_weight(filter, distance * like(distance, filter.squeeze))});
  }
  return taps;
}

void drop_taps_outside(std::span<Tap> taps, const Expr& size) {
  for (auto& [pixel, weight] : taps) {
    const Value last = cast(pixel.builder().index(size - 1), pixel.dtype());
    const Value is_inside = pointwise(Primitive::kEq, pixel, clamped(pixel, like(pixel, 0), last));
    weight = weight * cast(is_inside, weight.dtype());
  }
}

void scale_weights_to_one(std::span<Tap> taps) {
  Value total = taps.front().weight;
  for (const Tap& tap : taps.subspan(1)) total = total + tap.weight;
  for (Tap& tap : taps) tap.weight = tap.weight / total;
}

}  // namespace

Value pixels_at(Value x, int axis, Value positions) {
  const Value pixels = cast(positions, DType::kI64);
  const Value first = like(pixels, 0);
  return take(x, axis, clamped(pixels, first, x.builder().index(x.size(axis) - 1)));
}

Value interpolate(Value x, int axis, Value positions, const ResizeFilter& filter) {
  std::vector<Tap> taps = taps_around(positions, filter);
  if (filter.excludes_outside) drop_taps_outside(taps, x.size(axis));
  if (filter.excludes_outside || filter.squeeze != 1) scale_weights_to_one(taps);
  std::vector<Value> terms;
  terms.reserve(taps.size());
  for (const auto& [pixel, weight] : taps) {
    const Value share = with_trailing_axes(cast(weight, x.dtype()), x.rank() - 1 - axis);
    terms.push_back(pixels_at(x, axis, pixel) * share);
  }
  return sum_of(terms);
}

}  // namespace kfuse
