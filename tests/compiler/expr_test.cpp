#include "compiler/ir/expr.h"

#include <cmath>
#include <random>

#include "compiler/ir/shape.h"
#include "tests/testing.h"

namespace kfuse {
namespace {

// An expression, beside its value at every point, worked out with no simplification.
struct Tabulated {
  Expr expr;
  std::vector<int64_t> values;
};

// Each is a symbol s in 1..4, and variables below 6, 2 * s and 4.
struct SamplePoint {
  std::array<int64_t, 1> symbols;
  std::array<int64_t, 3> variables;
};

class ExprGenerator {
 public:
  explicit ExprGenerator(uint64_t seed) : random_(seed) {
    for (int64_t s = 1; s <= 4; ++s) {
      for (int64_t k = 0; k < 48 * s; ++k) points.push_back({{s}, {k % 6, k / 24, k / 6 % 4}});
    }
  }

  Tabulated draw(int depth) {
    if (depth == 0) return leaf();
    const Tabulated a = draw(depth - 1);
    const auto floored = [](int64_t x, int64_t y) {
      return static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
    };
    switch (random_() % 8) {
      case 0: return join(a, draw(depth - 1), std::minus(), std::minus());
      case 1: return join(a, factor(), std::multiplies(), std::multiplies());
      case 2: return join(a, factor(), floor_div, floored);
      case 3:
        return join(a, factor(), mod, [&](int64_t x, int64_t y) { return x - floored(x, y) * y; });
      case 4:
        return join(a, draw(depth / 2), min, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 5:
        return join(a, draw(depth / 2), max, [](int64_t x, int64_t y) { return std::max(x, y); });
      default: return join(a, draw(depth - 1), std::plus(), std::plus());
    }
  }

  std::vector<SamplePoint> points;

 private:
  template <typename OnExprs, typename OnValues>
  static Tabulated join(const Tabulated& a, const Tabulated& b, OnExprs on_exprs,
                        OnValues on_values) {
    Tabulated result{recombine(on_exprs(a.expr, b.expr)), a.values};
    std::ranges::transform(a.values, b.values, result.values.begin(), on_values);
    return result;
  }

  template <typename ValueAt>
  Tabulated tabulate(const Expr& expr, ValueAt value_at) const {
    Tabulated result{expr};
    for (const SamplePoint& point : points) result.values.push_back(value_at(point));
    return result;
  }

  // Positive: c, or c * s + d.
  Tabulated factor() {
    const int64_t c = std::array{1, 2, 2, 3, 4, 6, 8, 12}[random_() % 8];
    if (random_() % 3 != 0) return tabulate(c, [&](const SamplePoint&) { return c; });
    const int64_t d = random_() % 4 == 0 ? 1 : 0;
    return tabulate(symbol_ * c + d, [&](const SamplePoint& p) { return c * p.symbols[0] + d; });
  }

  Tabulated leaf() {
    const auto id = static_cast<int>(random_() % 4);
    if (id == 3) return factor();
    const Expr extent = id == 0 ? 6 : id == 1 ? symbol_ * 2 : 4;
    return tabulate(Expr::variable(id, extent),
                    [&](const SamplePoint& p) { return p.variables[id]; });
  }

  std::mt19937_64 random_;
  Expr symbol_ = Expr::symbol(0, {1, 4});
};

TEST_CASE("simplification keeps an expression's value and bounds at every point") {
  ExprGenerator generator(1);
  for (int trial = 0; trial < 4000; ++trial) {
    const auto [expr, values] = generator.draw(1 + trial % 5);
    std::vector<int64_t> simplified;
    simplified.reserve(generator.points.size());
    for (const SamplePoint& point : generator.points) {
      simplified.push_back(evaluate(expr, point.symbols, point.variables));
    }
    INFO(to_string(expr));
    REQUIRE(simplified == values);
    const auto [least, most] = std::ranges::minmax(values);
    REQUIRE((expr.range().min <= least && most <= expr.range().max));
    REQUIRE((least >= 0 || !provably_nonnegative(expr)));
  }
}

TEST_CASE("a reshape and its inverse cancel, for symbolic sizes too") {
  const Expr n = Expr::symbol(0, {0, kMaxElements});
  const Expr m = Expr::symbol(1, {0, kMaxElements});
  for (const Shape& shape :
       {Shape{2, 3, 4, 5}, Shape{n, 12, m}, Shape{7, n, m, 4}, Shape{n, m + 1}}) {
    INFO(to_string(shape));
    const Expr position = Expr::variable(0, volume(shape));
    CHECK(offset_of(unflatten(position, shape), row_major_strides(shape)) == position);
    const Coordinates at = axis_variables(shape);
    CHECK(to_string(unflatten(offset_of(at, row_major_strides(shape)), shape)) == to_string(at));
  }
}

TEST_CASE("a broadcast row stays contiguous within a vector") {
  const Expr position = Expr::variable(0, 1 << 20) * 8 + Expr::variable(1, 8);
  CHECK(to_string(mod(position, 4096)) == "i1 + 8 * (i0 % 512)");
  CHECK(to_string(floor_div(position, 4096)) == "(i0 // 512)");
}

TEST_CASE("a quotient that has one value is that number") {
  const Expr size = Expr::symbol(0, {2, 3});
  CHECK(ceil_div(size, 3) == 1);
  CHECK(mod(size + 2, 3) == size - 1);
  CHECK_FALSE(floor_div(size, 3).constant());
}

TEST_CASE("bounds saturate rather than overflow") {
  const Expr n = Expr::symbol(0, {0, kMaxElements});
  CHECK((n * n * n - n).range().max == Range::kUnbounded);
  CHECK_FALSE(provably_nonnegative(n * n - n * n * n));
}

}  // namespace
}  // namespace kfuse
