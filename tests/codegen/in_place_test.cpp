// Scatters that update an input in its own buffer.
#include "compiler/ops/selection.h"
#include "compiler/passes/passes.h"
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

// The inputs of a step that puts rows into a cache of two heads, which output 0 may overwrite.
struct CacheStep {
  CacheStep(DType dtype, const Expr& length, const Expr& count)
      : builder(std::vector<Range>((length + count).constant() ? 0 : 1, {0, 1 << 20})),
        cache(builder.input({dtype, {2, length, 16}}, std::nullopt, 0)),
        rows(builder.input({dtype, {2, count, 16}})),
        selection(slices_at(cache, 1, builder.input({kI64, {count}}))) {}

  Value updated() const { return scatter(cache, selection, rows); }

  Builder builder;
  Value cache;
  Value rows;
  Selection selection;
};

std::vector<Tensor> step_inputs(const Graph& graph, const Ints& positions, int64_t symbol = 0) {
  std::vector<Tensor> inputs = random_inputs(graph, {&symbol, 1});
  for (int64_t k = 0; k < std::ssize(positions); ++k) {
    inputs[2].set(k, Scalar::from_integer(kI64, positions[k]));
  }
  return inputs;
}

// The cache after each row whose position is within it has been written, in order.
Tensor cache_after(std::span<const Tensor> inputs) {
  Tensor cache = inputs[0];
  const int64_t length = cache.shape[1];
  const int64_t count = inputs[2].element_count();
  for (int64_t k = 0; k < inputs[1].element_count(); ++k) {
    const int64_t position = inputs[2].at(k / 16 % count).integer();
    if (position < 0 || position >= length) continue;
    cache.set((k / 16 / count * length + position) * 16 + k % 16, inputs[1].at(k));
  }
  return cache;
}

runtime::Address address_of(Tensor& tensor) {
  return reinterpret_cast<runtime::Address>(tensor.bytes.data());
}

absl::Status run_at(const CompiledGraph& compiled, const std::array<runtime::Address, 3>& inputs,
                    runtime::Address output) {
  alignas(16) std::array<char, 1024> workspace{};
  return value_of(runtime::open_sim_device()->load(compiled.plan))
      ->run({.inputs = inputs,
             .outputs = {&output, 1},
             .workspace = reinterpret_cast<runtime::Address>(workspace.data())});
}

bool is_in_place(const Graph& graph) { return update_in_place(graph).nodes != graph.nodes; }

TEST_CASE("an update in place moves the same bytes however long the cache is") {
  const Ints positions = GENERATE(Ints{5}, Ints{5, 2, 5});
  CacheStep x(kBF16, Expr::symbol(0, {0, 1 << 20}), std::ssize(positions));
  const CompiledGraph compiled = compile_for_sim(finish(x.updated()));
  CHECK(compiled.plan->steps.size() == (positions.size() == 1 ? 1 : 2));
  std::vector<uint64_t> totals;
  for (const int64_t length : {8, 2048}) {
    const std::vector<Tensor> inputs = step_inputs(compiled.graph, positions, length);
    const SimulatedRun run = check_against_host(compiled, inputs);
    CHECK(run.outputs[0] == cache_after(inputs));
    CHECK(run.input_traffic[0].read.bytes == 0);
    CHECK(run.input_traffic[0].written.bytes == positions.size() * 2 * 16 * 2);
    CHECK(run.input_traffic[0].written.accesses[4] == positions.size() * 2 * 2);
    uint64_t& total = totals.emplace_back();
    for (const auto& [name, traffic] : run.counters.buffers) {
      total += traffic.read.bytes + traffic.written.bytes;
    }
  }
  CHECK(totals[0] == totals[1]);
}

TEST_CASE("of many updates in place that meet, the last stays, in any order of blocks") {
  CacheStep x(kF32, 9, Expr::symbol(0, {0, 1 << 20}));
  const CompiledGraph compiled = compile_for_sim(finish(x.updated()));
  for (const int64_t count : {0, 300}) {
    Ints positions(count);
    for (int64_t k = 0; k < count; ++k) positions[k] = k * k % 7;
    const std::vector<Tensor> inputs = step_inputs(compiled.graph, positions, count);
    const SimulatedRun run = simulate(compiled, inputs);
    CHECK(run.outputs[0] == cache_after(inputs));
    CHECK(run.input_traffic[0].read.bytes == 0);
  }
}

TEST_CASE("an update at a bad index is skipped, and fails the run") {
  // An axis of size 1 leaves the index out of the address.
  const auto [length, adds] =
      GENERATE(std::pair(4, false), std::pair(1, false), std::pair(4, true));
  CacheStep x(kF32, length, 1);
  const CompiledGraph compiled =
      compile_for_sim(finish(adds ? scatter(kAdd, x.cache, x.selection, x.rows) : x.updated()));
  for (const int64_t position : {int64_t{-1}, int64_t{length}, int64_t{1} << 32}) {
    std::vector<Tensor> inputs = step_inputs(compiled.graph, {position});
    const Tensor before = inputs[0];
    const runtime::Address cache = address_of(inputs[0]);
    check_error(run_at(compiled, {cache, address_of(inputs[1]), address_of(inputs[2])}, cache),
                absl::StatusCode::kOutOfRange, "an index");
    CHECK(inputs[0] == before);
  }
}

TEST_CASE("a run is refused if an updated input overlaps another, or is not its output") {
  CacheStep x(kF32, 4, 1);
  const CompiledGraph compiled = compile_for_sim(finish(x.updated()));
  std::vector<Tensor> inputs = step_inputs(compiled.graph, {3});
  Tensor memory = Tensor::zeros(kF32, {3, 128});
  memory.set(96, Scalar::from_real(kF32, 1));
  const Tensor before = memory;
  const runtime::Address cache = address_of(memory) + 512;
  const auto run = [&](runtime::Address rows, runtime::Address output) {
    return run_at(compiled, {cache, rows, address_of(inputs[2])}, output);
  };
  for (const runtime::Address rows : {cache - 112, cache, cache + 496}) {
    check_error(run(rows, cache), absl::StatusCode::kFailedPrecondition, "overlaps");
  }
  check_error(run(address_of(inputs[1]), cache + 512), absl::StatusCode::kInvalidArgument,
              "output 0 is input 0 updated in place");
  CHECK(memory == before);
  for (const runtime::Address rows : {cache + 512, cache - 128}) require_ok(run(rows, cache));
  CHECK(memory.at(128 + 3 * 16).real() == 1);
}

TEST_CASE("an update is not in place if the old value may be read after it") {
  const auto with = [](auto other_output) {
    CacheStep x(kF32, 4, 1);
    const Value other = other_output(x);
    return is_in_place(finish(x.updated(), other));
  };
  CHECK(with([](CacheStep& x) { return -x.cache; }));
  CHECK(with([](CacheStep& x) { return -x.updated(); }));
  CHECK(with([](CacheStep& x) { return scatter(x.cache, x.selection, -x.rows); }));
  CHECK(with([](CacheStep& x) { return scatter(x.updated(), x.selection, -x.rows); }));
  CHECK_FALSE(with([](CacheStep& x) { return x.updated() - x.cache; }));
  CHECK_FALSE(with([](CacheStep& x) {
    const Value earlier = sum(-x.cache, {1});
    return x.updated() * earlier;
  }));
  CHECK_FALSE(with([](CacheStep& x) {
    return scatter(x.cache, x.selection, gather(x.updated(), x.selection));
  }));

  Builder b;
  const Value repeated = b.input({kF32, {4}}, Layout{{0}}, 0);
  const Value pair = b.input({kF32, {2}});
  CHECK_FALSE(is_in_place(finish(replace_part(repeated, slice(repeated, 0, 1, 2), pair))));
}

TEST_CASE("what reads a value between updates in place sees it as it then was") {
  CacheStep x(kI32, 6, 1);
  const Value before = x.cache * x.cache;
  const Value once = scatter(kAdd, x.cache, x.selection, x.rows);
  const Value between = once * x.rows;
  // Its updates are elements that it overwrites.
  const Value shifted = replace_part(once, slice(once, 1, 1, 5), slice(once, 1, 0, 5));
  const CompiledGraph compiled =
      compile_for_sim(finish(shifted, before, once, between, shifted, shifted - x.rows));
  CHECK(compiled.plan->outputs[0] == compiled.plan->inputs[0]);
  check_against_host(compiled, step_inputs(compiled.graph, {2}));
}

}  // namespace
}  // namespace kfuse::testing
