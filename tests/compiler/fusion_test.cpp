#include <random>

#include "compiler/fusion/dependences.h"
#include "compiler/fusion/planner.h"
#include "compiler/passes/passes.h"
#include "tests/compiler/programs.h"

namespace kfuse::testing {
namespace {

TEST_CASE("chained reductions fuse with their producers and consumers") {
  Builder b({{0, 1 << 20}});
  const Expr rows = GENERATE(Expr(16), Expr::symbol(0, {0, 1 << 20}));
  const Value x = b.input({kF32, {rows, 12, 8, 8}});
  const auto normalised = [](Value v, const Ints& axes) {
    const Moments m = moments(v, axes);
    return m.centred * pointwise(kRsqrt, m.sum_of_squares / element_count(v, axes));
  };
  SECTION("softmax") { CHECK(steps_of(finish(softmax(x * x + x, Ints{3}))) == "K"); }
  SECTION("softmax over an inner axis") { CHECK(steps_of(finish(softmax(x, Ints{1}))) == "K"); }
  SECTION("a norm over scattered axes") {
    // Twelve rows of any length may have to be split, to fill the GPU.
    CHECK(steps_of(finish(normalised(x, {0, 2, 3}))) == (rows == 16 ? "K" : "KK"));
  }
  SECTION("a norm over groups of channels, between reshapes") {
    const Value grouped = normalised(reshape(x, {rows, 3, -1}), {2});
    CHECK(steps_of(finish(sigmoid(reshape(grouped, x.shape())) * x)) == "K");
  }
  SECTION("a norm that also returns its input and its statistics") {
    const Value h = pointwise(kTanh, x) + x;
    CHECK(steps_of(finish(normalised(h, {3}), h, mean(h, Ints{3}, false))) == "K");
  }
}

TEST_CASE("a refusal keeps its reason") {
  Builder b;
  const Value x = b.input({kF32, {2048, 2048}});
  const auto only_reason = [](const Graph& graph) {
    const FusionPlan plan = value_of(plan_fusion(assign_storage(simplify(graph))));
    REQUIRE(plan.refusals.size() == 1);
    return plan.refusals[0].reason;
  };
  SECTION("rows and columns") {
    const Value square = b.input({kF32, {16384, 16384}});
    CHECK(only_reason(finish(sum(square, {0}), sum(square, {1}))) ==
          "they reduce along different axes");
  }
  SECTION("a cycle through an external step") {
    const Value y = pointwise(kTanh, x);
    CHECK(only_reason(finish(y * external(y))) == "one needs the other through a third step");
  }
  SECTION("a stencil on a costly value") {
    const Value y = pointwise(kPow, x, x);
    CHECK(only_reason(finish(y + transpose(y, Ints{1, 0}))) ==
          "%1 is read at other elements than the one just computed");
  }
}

TEST_CASE("fills and copies launch no kernel, and empty outputs take no step") {
  Builder b;
  const Value x = b.input({kF32, {4, 8}});
  SECTION("repeating bits") {
    CHECK(steps_of(finish(b.fill(Scalar::from_real(kF32, -0.0), {9}))) == "S");
  }
  SECTION("other bits") {
    CHECK(steps_of(finish(b.fill(Scalar::from_real(kF64, -0.0), {9}))) == "K");
  }
  SECTION("a contiguous slice") {
    CHECK(steps_of(finish(reshape(slice(x, 0, 1, 2), {16}))) == "C");
  }
  SECTION("a strided slice") { CHECK(steps_of(finish(slice(x, 1, 1, 2))) == "K"); }
  SECTION("an empty slice") { CHECK(steps_of(finish(-slice(x, 1, 1, 0))).empty()); }
  SECTION("a view for an external step") {
    CHECK(steps_of(finish(external(transpose(slice(x, 1, 1, 2), Ints{1, 0})))) == "E");
  }
}

TEST_CASE("each of several fills and copies is a step of the driver's") {
  Builder b;
  const Value x = b.input({kF32, {4, 8}});
  CHECK(steps_of(finish(x, reshape(x, {32}), b.fill(Scalar::from_real(kF32, 1), {9}))) == "CCS");
}

TEST_CASE("independent groups share a launch, unless that costs more than one") {
  Builder b({{0, 4096}});
  const Value small = b.input({kF32, {4, 8}});
  const Value other = b.input({kF32, {3, 5}});
  const Value large = b.input({kF32, {8192, 4096}});
  const Value ragged = b.input({kF32, {4, Expr::symbol(0, {0, 4096})}});
  SECTION("of unequal sizes") { CHECK(steps_of(finish(-small, -large, -ragged)) == "K"); }
  SECTION("around an external step") {
    CHECK(steps_of(finish(external(-small), external(-other))) == "KEE");
  }
  SECTION("one after the other") { CHECK(steps_of(finish(-external(-small))) == "KEK"); }
  SECTION("small reductions") { CHECK(steps_of(finish(sum(small, {0}), sum(other, {1}))) == "K"); }
  SECTION("a reduction and a large group") {
    CHECK(steps_of(finish(sum(small, {1}), -large)) == "KK");
  }
  SECTION("a kernel with variants") { CHECK(steps_of(finish(sum(ragged, {1}), -small)) == "KK"); }
}

TEST_CASE("steps with effects keep their order, and run though nothing reads them") {
  Builder b;
  const Value x = b.input({kF32, {8}});
  external(pointwise(kTanh, x), true, "first");
  external(x, true, "second");
  external(x, false, "dead");
  CHECK(calls_of(compiled(finish(-x))) == std::vector<std::string>{"first", "second"});
}

TEST_CASE("planning follows the number of nodes, not of paths through them") {
  Builder b;
  Value diamond = b.input({kF32, {256}});
  Value stencil = diamond;
  for (int layer = 0; layer < 100; ++layer) {
    diamond = diamond * diamond + pointwise(kTanh, diamond);
    const Expr count = stencil.size(0) - 1;
    stencil = slice(stencil, 0, 0, count) + slice(stencil, 0, 1, count);
  }
  CHECK(compiled(finish(diamond, stencil)).steps.size() <= 101);  // A layer a kernel, at worst.
}

TEST_CASE("merging keeps a topological order, and is refused exactly for a longer path") {
  constexpr int kCount = 24;
  std::mt19937 random(3);
  for (int trial = 0; trial < 30; ++trial) {
    Dependences order(kCount);
    std::vector<std::pair<int, int>> edges;
    for (int k = 0; k < 30; ++k) {
      const auto [from, to] = std::minmax<int>(
          {static_cast<int>(random() % kCount), static_cast<int>(random() % kCount)});
      if (from != to) order.add_edge(edges.emplace_back(from, to).first, to);
    }
    const auto has_longer_path = [&](int from, int to) {
      std::set<int> between;
      for (int round = 0; round < kCount; ++round) {
        for (const auto& [a, z] : edges) {
          if (between.contains(order.find(a)) && order.find(z) == to) return true;
          if ((order.find(a) == from || between.contains(order.find(a))) && order.find(z) != to &&
              order.find(z) != from) {
            between.insert(order.find(z));
          }
        }
      }
      return false;
    };
    for (int k = 0; k < 20; ++k) {
      const int a = order.find(static_cast<int>(random() % kCount));
      const int z = order.find(static_cast<int>(random() % kCount));
      if (a == z) continue;
      const bool would_cycle = has_longer_path(a, z) || has_longer_path(z, a);
      REQUIRE(order.merge(a, z, [] { return absl::OkStatus(); }).ok() != would_cycle);
      REQUIRE(std::ranges::all_of(edges, [&](const auto& edge) {
        const int from = order.find(edge.first);
        const int to = order.find(edge.second);
        return from == to || order.rank(from) < order.rank(to);
      }));
    }
  }
}

}  // namespace
}  // namespace kfuse::testing
