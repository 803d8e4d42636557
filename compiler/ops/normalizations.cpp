#include "compiler/ops/normalizations.h"

#include "compiler/ops/arithmetic.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/pooling.h"
#include "compiler/ops/reductions.h"
#include "support/status.h"

namespace kfuse {
namespace {

// A row of up to this many elements is read once, however many reductions it has.
constexpr int64_t kMaxShortRow = 1024;

Value minus_maximum(Value x, std::span<const int64_t> axes) {
  return x - reduce(Primitive::kMax, x, axes, true);
}

bool has_short_rows(Value x, std::span<const int64_t> axes) {
  Shape row;
  for (const int64_t axis : axes) row.push_back(x.size(axis));
  return volume(row).range().max <= kMaxShortRow;
}

// The logarithm of a sum of terms from 0 to 1, of which one is 1. A plain sum would round small
// terms away, and they are all that the logarithm then has. So each term is split in two parts.
// The high part is 0 for a term up to a half, and the low part is 0 for a term of 1.
Value log_of_sum_near_one(Value terms, std::span<const int64_t> axes) {
  using enum Primitive;
  const Value one = like(terms, 1);
  const Value low = pointwise(kMin, terms, one - terms);
  const Value lows = reduce(kAdd, low, axes, true);
  const Value highs = reduce(kAdd, terms - low, axes, true);
  // The operand is never negative. Unless the passes can see that, they relax nothing before it.
  return pointwise(kLog1p, rectified(lows + (highs - one)));
}

Value inverse_root(Value mean_square, double epsilon) {
  return pointwise(Primitive::kRsqrt, mean_square + like(mean_square, epsilon));
}

Value with_affine(Value y, const Affine& affine) {
  const auto fitted = [&](Value given) { return broadcast_to(cast(given, y.dtype()), y.shape()); };
  if (affine.scale) y = y * fitted(*affine.scale);
  return affine.bias ? y + fitted(*affine.bias) : y;
}

// `numbers`, one for each channel of x, in x's dtype and in a shape that broadcasts to x's.
Value per_channel(Value numbers, Value x, int channel_axis) {
  return with_axes_at(reshape(cast(numbers, x.dtype()), {x.size(channel_axis)}), channel_axis,
                      x.rank());
}

Affine per_channel(Affine affine, Value x, int channel_axis) {
  if (affine.scale) affine.scale = per_channel(*affine.scale, x, channel_axis);
  if (affine.bias) affine.bias = per_channel(*affine.bias, x, channel_axis);
  return affine;
}

Statistics statistics_of(Value x, std::span<const int64_t> axes) {
  const Moments found = moments(x, axes);
  return {found.mean, found.sum_of_squares / element_count(x, axes)};
}

void require_channels(Value x) {
  if (x.rank() < 2) fail(invalid_argument("it needs a batch axis and a channel axis"));
}

}  // namespace

Value softmax(Value x, std::span<const int64_t> axes) {
  const Value exponential = pointwise(Primitive::kExp, minus_maximum(x, axes));
  return exponential / reduce(Primitive::kAdd, exponential, axes, true);
}

// On a short row, a log-probability near 0 keeps all its digits. A long row gives those up for a
// pass, since only the plain sum can be taken online, together with the maximum.
Value log_softmax(Value x, std::span<const int64_t> axes) {
  const Value shifted = minus_maximum(x, axes);
  const Value terms = pointwise(Primitive::kExp, shifted);
  if (has_short_rows(x, axes)) return shifted - log_of_sum_near_one(terms, axes);
  return shifted - pointwise(Primitive::kLog, reduce(Primitive::kAdd, terms, axes, true));
}

Value hardmax(Value x, std::span<const int64_t> axes) {
  const Value first = position_of_extreme(Primitive::kMax, x, axes, true);
  return cast(pointwise(Primitive::kEq, first, flat_positions(x, axes)), x.dtype());
}

Normalized layer_norm(Value x, std::span<const int64_t> axes, const Affine& affine,
                      double epsilon) {
  const Statistics statistics = statistics_of(x, axes);
  const Value inverse = inverse_root(statistics.variance, epsilon);
  return {with_affine((x - statistics.mean) * inverse, affine), statistics, inverse};
}

Value rms_norm(Value x, std::span<const int64_t> axes, const Affine& affine, double epsilon) {
  return with_affine(x * inverse_root(mean(x * x, axes, true), epsilon), affine);
}

Value instance_norm(Value x, const Affine& affine, double epsilon) {
  require_channels(x);
  return layer_norm(x, axes_from(2, x), per_channel(affine, x, 1), epsilon).y;
}

Value group_norm(Value x, int64_t groups, const Affine& affine, double epsilon) {
  require_channels(x);
  if (groups < 1) fail(invalid_argument("the number of groups must be positive"));
  Shape shape = x.shape();
  shape[1] = floor_div(shape[1], groups);
  shape.insert(shape.begin() + 1, groups);
  const Value y = reshape(instance_norm(reshape(x, shape), {}, epsilon), x.shape());
  return with_affine(y, per_channel(affine, x, 1));
}

Normalized batch_norm(Value x, int channel_axis, const std::optional<Statistics>& given,
                      const Affine& affine, double epsilon) {
  require_channels(x);
  std::vector<int64_t> others = axes_from(0, x);
  others.erase(others.begin() + channel_axis);
  const auto vector = [&](Value numbers) {
    return reshape(cast(numbers, x.dtype()), {x.size(channel_axis)});
  };
  const Statistics found = given ? *given : statistics_of(x, others);
  const Statistics statistics{vector(found.mean), vector(found.variance)};
  const Value inverse = inverse_root(statistics.variance, epsilon);
  // The batch's own mean has centred x already. The scale joins the factor of each channel.
  const Value centred = x - (given ? per_channel(found.mean, x, channel_axis) : found.mean);
  const Value factor = affine.scale ? inverse * vector(*affine.scale) : inverse;
  return {with_affine(centred, per_channel(Affine{factor, affine.bias}, x, channel_axis)),
          statistics, inverse};
}

Value moving_average(Value running, Value latest, double momentum) {
  const Value kept =
      reshape(cast(running, latest.dtype()), latest.shape()) * like(latest, momentum);
  const Value blend = kept + latest * like(latest, 1 - momentum);
  return cast(reshape(blend, running.shape()), running.dtype());
}

Value mean_variance_norm(Value x, std::span<const int64_t> axes, double epsilon) {
  const auto [average, variance] = statistics_of(x, axes);
  const Value deviation = pointwise(Primitive::kSqrt, variance);
  const Value divisor = deviation + like(x, epsilon);
  return (x - average) / divisor;
}

// A row is first divided by its largest magnitude, so that its powers neither overflow nor vanish.
Value unit_vectors(Value x, double order, std::span<const int64_t> axes) {
  const Value largest = reduce(Primitive::kMax, pointwise(Primitive::kAbs, x), axes, true);
  const Value zero = like(x, 0);
  const Value one = like(x, 1);
  const Value scaled = x / select(is_finite(largest), largest, one);
  const Value y = scaled / p_norm(scaled, order, axes, true);
  return select(pointwise(Primitive::kEq, largest, zero), zero, y);
}

Value local_response_norm(Value x, const LocalResponse& response) {
  Slide slide{.taps = response.size, .stops = x.size(1)};
  check_slide(slide);
  slide.before = (response.size - 1) / 2;
  slide.after = response.size / 2;
  const Value energy = channels_to_second(sum_pool(channels_to_last(x * x), std::array{slide}));
  const Value scaled = energy * like(x, response.alpha / static_cast<double>(response.size));
  const Value base = scaled + like(x, response.bias);
  return x / pointwise(Primitive::kPow, base, like(x, response.beta));
}

}  // namespace kfuse
