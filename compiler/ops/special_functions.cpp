#include "compiler/ops/special_functions.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/ops/arithmetic.h"

namespace kfuse {
namespace {

using enum Primitive;
using std::numbers::pi;

constexpr double kEndless = std::numeric_limits<double>::infinity();
// The recurrences raise an argument by this much, to where the asymptotic series hold.
constexpr int kRecurrenceSteps = 8;
// The Bernoulli numbers B2, B4, ...
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6};

Value equals(Value x, double number) { return pointwise(kEq, x, like(x, number)); }
// pi * x, less the multiple of pi that would cost it its digits.
Value reduced_angle(Value x) { return (x - pointwise(kRint, x)) * like(x, pi); }

// The sum over n = 2, 4, ... of weight(n) * B(n) * r^(n - 2).
Value bernoulli_series(Value r, double (*weight)(int)) {
  Value sum = like(r, 0);
  for (int k = kBernoulli.size(); k > 0; --k) {
    sum = sum * (r * r) + like(r, weight(2 * k) * kBernoulli[k - 1]);
  }
  return sum;
}

// x, or its mirror image 1 - x where it is negative.
Value mirrored(Value x) { return select(is_negative(x), like(x, 1) - x, x); }

}  // namespace

Value log_gamma(Value x) {
  const Value z = mirrored(x);
  Value product = z;
  for (int k = 1; k < kRecurrenceSteps; ++k) product = product * (z + like(x, k));
  const Value y = z + like(x, kRecurrenceSteps);
  const Value r = like(x, 1) / y;
  const Value stirling = (y - like(x, 0.5)) * pointwise(kLog, y) - y +
                         like(x, std::log(2 * pi) / 2) +
                         r * bernoulli_series(r, [](int n) { return 1.0 / (n * (n - 1)); });
  const Value direct = stirling - pointwise(kLog, product);
  const Value sine = pointwise(kAbs, pointwise(kSin, reduced_angle(x)));
  const Value value = select(is_negative(x), pointwise(kLog, like(x, pi) / sine) - direct, direct);
  return select(pointwise(kOr, equals(x, 1), equals(x, 2)), like(x, 0),
                select(equals(pointwise(kAbs, x), kEndless), like(x, kEndless), value));
}

Value digamma(Value x) {
  const Value z = mirrored(x);
  const Value y = z + like(x, kRecurrenceSteps);
  const Value r = like(x, 1) / y;
  Value direct = pointwise(kLog, y) - r * like(x, 0.5) -
                 r * r * bernoulli_series(r, [](int n) { return 1.0 / n; });
  direct = direct - like(x, 1) / z;
  for (int k = 1; k < kRecurrenceSteps; ++k) direct = direct - like(x, 1) / (z + like(x, k));
  const Value angle = reduced_angle(x);
  const Value reflected = select(equals(angle, 0), like(x, std::nan("")),
                                 direct - like(x, pi) / pointwise(kTan, angle));
  return select(is_negative(x), reflected, direct);
}

// Two steps of Halley's method from Winitzki's approximation, which has three digits.
Value inverse_erf(Value x) {
  constexpr double kShape = 0.147;
  const Value target = pointwise(kAbs, x);
  const Value logarithm = pointwise(kLog1p, -(target * target));
  const Value t = like(x, 2 / (pi * kShape)) + logarithm * like(x, 0.5);
  const Value u = logarithm * like(x, -1 / kShape);
  Value y = pointwise(kSqrt, u / (pointwise(kSqrt, t * t + u) + t));
  for (int step = 0; step < 2; ++step) {
    const Value newton =
        (pointwise(kErf, y) - target) * pointwise(kExp, y * y) * like(x, std::sqrt(pi) / 2);
    y = y - newton / (like(x, 1) + y * newton);
  }
  return pointwise(kCopysign, select(equals(target, 1), like(x, kEndless), y), x);
}

}  // namespace kfuse
