#include "compiler/passes/passes.h"

#include "compiler/reference/evaluate.h"
#include "compiler/reference/fold.h"
#include "tests/compiler/graphs.h"
#include "tests/compiler/outline.h"

namespace kfuse::testing {
namespace {

TEST_CASE("a graph prints one typed node a line") {
  Builder b;
  const Value x = b.input({kF32, {2, 3}});
  CHECK(to_string(finish(x - reduce(kMax, x, Ints{0}, false))) ==
        "%0 = input 0 : f32[2, 3]\n"
        "%1 = reduce maximum [0] %0 : f32[3]\n"
        "%2 = view [i1] %1 : f32[2, 3]\n"
        "%3 = sub %0 %2 : f32[2, 3]\n"
        "return %3\n");
}

TEST_CASE("chains of transposes collapse, and duplicates then merge") {
  Builder b;
  const Value x = b.input({kF32, {4, 5, 3}});
  const Value twice = transpose(transpose(x, Ints{0, 2, 1}), Ints{2, 1, 0});
  const Value undone = transpose(twice, Ints{2, 0, 1});
  CHECK(outline(simplify(finish(std::array{twice + transpose(x, Ints{1, 2, 0}), -undone}))) ==
        "%1 = view [i2, i0, i1] %0; %2 = add %1 %1; %3 = neg %0; return %2 %3");
}

TEST_CASE("reshapes and slices compose into one view") {
  Builder b;
  const Value x = b.input({kF32, {6, 8}});
  const Value part = slice(reshape(x, {3, 2, 2, 4}), 2, 1, 1);
  CHECK(outline(simplify(finish(reshape(part, {6, 4})))) == "%1 = view [i0, i1 + 4] %0; return %1");
}

TEST_CASE("an element is not followed through a whole chain of views that do not compose") {
  Builder b;
  Value x = b.input({kF32, {210}});
  for (int k = 0; k < 100; ++k) {
    for (const int rows : {7, 10}) x = transpose(reshape(x, {rows, -1}), Ints{1, 0});
  }
  const Graph graph = finish(slice(slice(x, 0, 3, 1), 1, 4, 1));
  const Graph simplified = simplify(graph);
  CHECK(simplified.size() > 2);
  Tensor steps = Tensor::zeros(kF32, {210});
  for (int k = 0; k < 210; ++k) steps.set(k, Scalar::from_integer(kF32, k));
  CHECK(value_of(evaluate_graph(simplified, {&steps, 1})) ==
        value_of(evaluate_graph(graph, {&steps, 1})));
}

TEST_CASE("an axis of unknown size can be sliced again and again") {
  const Range range = {0, kMaxElements};
  const Expr n = Expr::symbol(0, range);
  const auto [start, stop, lost] = GENERATE(
      table<int64_t, int64_t, int>({{1, kMaxElements, 1}, {0, -1, 1}, {1, -1, 2}, {3, -2, 5}}));
  Builder b({range});
  Value x = b.input({kF32, {n}});
  for (int k = 0; k < 50; ++k) x = slice_clamped(x, 0, start, stop, 1);
  CHECK(to_string(x.size(0)) == to_string(max(n - 50 * lost, 0)));
}

TEST_CASE("sizes that would take exponential time are refused") {
  const auto symbol = [](int id) { return Expr::symbol(id, {0, 100}); };
  Shape sums;
  for (int k = 0; k < kMaxRank; ++k) sums.push_back(symbol(2 * k) + symbol(2 * k + 1));
  check_error(check_shape(sums), absl::StatusCode::kResourceExhausted, "limit on terms");
  Expr nested = symbol(0);
  for (int k = 0; k < 12; ++k) nested += floor_div(nested, symbol(1));
  check_error(check_shape({nested}), absl::StatusCode::kResourceExhausted,
              "symbols and operations");
}

TEST_CASE("constants fold, equal work is done once, and dead code goes") {
  Builder b;
  const Value x = b.input({kF32, {4}});
  pointwise(kExp, x);
  const Value six = like(x, 2) * like(x, 3);
  CHECK(outline(simplify(finish(x * six + six * x))) ==
        "%1 = fill 6; %2 = mul %0 %1; %3 = add %2 %2; return %3");
}

TEST_CASE("a small table folds through views, but a broadcast of one is not written out") {
  Builder b;
  const Value steps = b.index(Expr::variable(0, 4), {4});
  const Value squares = slice_clamped(steps * steps, 0, -1, -5, -1);
  const Tensor table = *known_value(squares);
  CHECK(std::array{table.at(0).integer(), table.at(3).integer()} == std::array<int64_t, 2>{9, 0});
  CHECK_FALSE(known_value(broadcast_to(squares, {100, 4})));
}

TEST_CASE("algebra is exact for NaN, the infinities and the sign of zero") {
  Builder b;
  const Value x = b.input({kF32, {4}});
  SECTION("neutral operands go") {
    const Value same = -(-((x * like(x, 1) + like(x, -0.0)) - like(x, 0))) / like(x, 1);
    CHECK(outline(simplify(finish(same))) == "return %0");
  }
  SECTION("lookalikes stay") {
    CHECK(
        outline(simplify(finish(std::array{x + like(x, 0), x * like(x, 0), x - like(x, -0.0)}))) ==
        "%1 = fill 0; %2 = add %0 %1; %3 = mul %0 %1; %4 = fill -0; %5 = sub %0 %4; return %2 %3 "
        "%5");
  }
  SECTION("only a power of two with a finite reciprocal becomes a factor") {
    const Value eighth = x / like(x, 8);
    const Value third = eighth / like(x, 3);
    CHECK(outline(simplify(finish(third / like(x, 0x1p-140)))) ==
          "%1 = fill 0.125; %2 = mul %0 %1; %3 = fill 3; %4 = divide %2 %3; "
          "%5 = fill 7.17e-43; %6 = divide %4 %5; return %6");
  }
  SECTION("a cast goes only if it loses nothing") {
    const Value wide = cast(cast(x, kF64), kF32);
    CHECK(outline(simplify(finish(wide, cast(cast(x, kF16), kF32)))) ==
          "%1 = cast %0; %2 = cast %1; return %0 %2");
  }
}

TEST_CASE("a 16-bit intermediate stays wide unless it is shared, compared or strict") {
  Builder b;
  const Value x = b.input({kBF16, {4}});
  const Value square = x * x;
  const auto casts = [](const Graph& graph, Numerics numerics) {
    return std::ranges::count_if(simplify(widen_arithmetic(graph, numerics)).nodes,
                                 [](const Node& node) { return node.applies(kCast); });
  };
  SECTION("plain") {
    const Graph graph = finish(square + x);
    CHECK(casts(graph, Numerics::kDefault) == 2);
    CHECK(casts(graph, Numerics::kStrict) == 4);
  }
  SECTION("shared") { CHECK(casts(finish(square + square), Numerics::kDefault) == 4); }
  SECTION("compared") { CHECK(casts(finish(pointwise(kLt, square, x)), Numerics::kDefault) == 3); }
}

TEST_CASE("a bit cast sees the bits of a 16-bit value as written") {
  Builder b;
  const auto bits_of = [&](Value x) {
    return b.add({op::Pointwise{kBitCast}, {kI16, x.shape()}, {x.id()}});
  };
  const Value x = b.input({kF16, {}});
  CHECK(known_value(bits_of(like(x, -2)))->at(0).bits() == 0xc000);

  const Graph graph = finish(bits_of(x * x));
  Tensor three = Tensor::zeros(kF16, {});
  three.set(0, Scalar::from_real(kF16, 3));
  const Precision precision = GENERATE(Precision::kAsWritten, Precision::kFloat64);
  for (const Graph& form : {graph, widen_arithmetic(graph, Numerics::kDefault)}) {
    CHECK(value_of(evaluate_graph(form, {&three, 1}, precision))[0].at(0).bits() == 0x4880);
  }
}

TEST_CASE("rounding is relaxed only where it cannot be magnified") {
  Builder b;
  const Value x = b.input({kF32, {4, 8}});
  const Value d = b.input({kF32, {4, 1}});
  const Value quotient = x / d;
  SECTION("a smooth chain") {
    const Graph graph = finish(x * x + quotient);
    CHECK(outline(relax(graph, Numerics::kDefault)) ==
          "%2 = view [i0, 0] %1; %3 = divide_by_reciprocal %0 %2; %4 = fma %0 %0 %3; return %4");
    CHECK(outline(relax(graph, Numerics::kStrict)) == outline(graph));
  }
  SECTION("a floor, which would turn 49 * (1 / 49) into 0") {
    const Graph graph = finish(pointwise(kFloor, quotient * x + x));
    CHECK(outline(relax(graph, Numerics::kDefault)) == outline(graph));
  }
  SECTION("a root or a logarithm, whose operand could fall from 0 to just below") {
    const Primitive f = GENERATE(kSqrt, kRsqrt, kLog, kLog2, kLog10, kLog1p);
    const Graph graph = finish(pointwise(f, x * x - d * d), pointwise(f, like(x, 1) - quotient));
    CHECK(outline(relax(graph, Numerics::kDefault)) == outline(graph));
  }
  SECTION("but a norm's, which is a sum of squares, cannot") {
    const Value y = x * d + quotient;
    const Graph relaxed = relax(
        finish(pointwise(kRsqrt, mean(y * y, Ints{1}, true) + like(x, 1e-5))), Numerics::kDefault);
    CHECK(std::ranges::count_if(relaxed.nodes, [](const Node& n) { return n.applies(kFma); }) == 1);
  }
  SECTION("a product that its own maximum is taken from") {
    const Graph graph = finish(x * x - reduce(kMax, x * x, Ints{1}, true));
    CHECK(outline(relax(graph, Numerics::kDefault)) == outline(graph));
  }
}

TEST_CASE("a value that is marked as written keeps its rounding, and its users take it rounded") {
  Builder b;
  const DType dtype = GENERATE(kF32, kBF16);
  const Value x = b.input({dtype, {4, 8}});
  const Value saved = x * x + x;
  b.set_as_written(true);
  const Value product = saved * pointwise(kPow, saved, like(x, 2)) / like(x, 3);
  b.set_as_written(false);
  const Graph graph = finish(saved, product * like(x, 1) - x);
  const Graph relaxed =
      relax(simplify(widen_arithmetic(simplify(graph), Numerics::kDefault)), Numerics::kDefault);
  const auto count = [&](Primitive primitive) {
    return std::ranges::count_if(relaxed.nodes,
                                 [&](const Node& n) { return n.applies(primitive); });
  };
  INFO(outline(relaxed));
  CHECK(count(kFma) == 1);  // That of `saved`.
  CHECK(count(kDiv) == 1);
  // To float32, and then there and back for `saved` and for each of the three, and to the result.
  CHECK(count(kCast) == (dtype == kF32 ? 0 : 10));
  CHECK(std::ranges::none_of(relaxed.nodes, &Node::is_as_written));
}

TEST_CASE("a function is shortened only where 16 bits hide its error") {
  Builder b;
  const Value x = b.input({kF32, {4, 8}});
  const Value e = pointwise(kExp, x);
  const auto narrow = [](Value y) { return cast(y, kBF16); };
  const auto [graph, primitive, is_used] = [&] {
    switch (GENERATE(range(0, 10))) {
      case 0: return std::tuple(finish(narrow(softmax(x, Ints{1}))), kShortExp, true);
      case 1: return std::tuple(finish(narrow(x * sigmoid(x))), kShortLogistic, true);
      case 2: return std::tuple(finish(gelu_by_erf(x)), kOnePlusErf, true);
      case 3: return std::tuple(finish(softmax(x, Ints{1})), kShortExp, false);
      case 4: return std::tuple(finish(narrow(e), e), kShortExp, false);
      case 5: return std::tuple(finish(narrow(e - like(x, 1))), kShortExp, false);
      case 6: return std::tuple(finish(narrow(e + x)), kShortExp, false);
      case 7: return std::tuple(finish(narrow(sum(e * x, {1}))), kShortExp, false);
      case 8: return std::tuple(finish(pointwise(kFloor, narrow(e))), kShortExp, false);
      default: return std::tuple(finish(pointwise(kFloor, gelu_by_erf(x))), kOnePlusErf, false);
    }
  }();
  const auto applies_it = [wanted = primitive](const Node& node) { return node.applies(wanted); };
  INFO(outline(graph));
  CHECK(std::ranges::any_of(relax(graph, Numerics::kDefault).nodes, applies_it) == is_used);
  CHECK(std::ranges::none_of(relax(graph, Numerics::kStrict).nodes, applies_it));
}

TEST_CASE(
    "an external step's operand is stored with the gaps and the zeros that it was traced with") {
  Builder b;
  const Value repeated = broadcast_to(-b.input({kF32, {3, 1, 5}}), {3, 4, 5});
  const auto [strides, stored] =
      GENERATE(std::tuple(Strides{8, 0, 1}, "store [8, 0, 1] %2 : f32[3, 1, 5]"),
               std::tuple(Strides{64, 16, 2}, "store [64, 16, 2]"),
               // Elements that may differ would meet.
               std::tuple(Strides{0, 5, 1}, "store [20, 5, 1]"),
               std::tuple(Strides{16, 4, 1}, "store [20, 5, 1]"));
  const auto call =
      std::make_shared<ExternalCall>(ExternalCall{.op = "my.Op", .operand_strides = {strides}});
  const Value step = b.add({op::External{call}, {kOpaque, {}}, {repeated.id()}});
  const Graph graph = finish(b.add({op::Result{0, Layout{}}, {kF32, {}}, {step.id()}}));
  const std::string text = to_string(assign_storage(simplify(graph)));
  INFO(text);
  CHECK(text.find(stored) != std::string::npos);
}

TEST_CASE("each output gets a buffer of its own, which later users read") {
  Builder b;
  const Value x = b.input({kF32, {4}});
  const Value y = -x;
  CHECK(outline(assign_storage(finish(x, y, y, y * y))) ==
        "%1 = store [1] %0; %2 = neg %0; %3 = store [1] %2; %4 = store [1] %3; %5 = mul %3 %3; "
        "%6 = store [1] %5; return %1 %3 %4 %6");
}

}  // namespace
}  // namespace kfuse::testing
