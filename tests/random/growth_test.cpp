// A few random steps, repeated many times, give kernels of a bounded size.
// KFUSE_RANDOM_GRAPHS=FIRST:END chooses the seeds.
#include "codegen/plan_writer.h"
#include "kfuse/v1/plan.pb.h"
#include "tests/compiler/graphs.h"
#include "tests/random/search.h"
#include "tests/random/steps.h"

namespace kfuse::testing {
namespace {

// The elements of x, repeated or cut to fill `shape`.
Value refitted(Value x, const Shape& shape) {
  const Value flat = reshape(cast(x, kF32), {volume(x.shape())});
  const Expr position = offset_of(axis_variables(shape), row_major_strides(shape));
  return view(flat, shape, {mod(position, flat.size(0))});
}

// Its sizes share factors, so that a reshape after a transpose neither simplifies nor splits.
Graph repeated_steps(uint64_t seed, int repeats) {
  const Shape shape = {6, 10, 14};
  Builder b;
  Value x = b.input({kF32, shape});
  for (int repeat = 0; repeat < repeats; ++repeat) {
    Choices choices(seed);
    std::vector<Value> values = {x};
    for (int k = choices.below(3); k >= 0; --k) {
      const absl::StatusOr<Value> next =
          attempt([&] { return draw_step(choices, values, values.back()); });
      if (next.ok() && volume(next->shape()) != 0) values.push_back(*next);
    }
    x = refitted(transpose(values.back(), choices.permutation(values.back().rank())), shape);
  }
  return finish(x);
}

size_t largest_source(const Graph& graph) {
  StageTimes times;
  const v1::Plan plan = write_plan(value_of(compile(graph, {}, times)), 90);
  size_t largest = 0;
  for (const v1::Kernel& kernel : plan.kernels())
    largest = std::max(largest, kernel.source().size());
  return largest;
}

// The repeats rise by degrees, so that exponential growth fails the test before it hangs it.
TEST_CASE("repeats of random steps do not blow a kernel up") {
  // What the limits on the number and the weight of sites leave room for.
  constexpr size_t kLargestSource = 200'000;
  for (const uint64_t seed : chosen_seeds(40)) {
    for (const int repeats : {5, 10, 20, 40}) {
      INFO("seed " << seed << ", " << repeats << " repeats of\n"
                   << to_string(repeated_steps(seed, 1)));
      REQUIRE(largest_source(repeated_steps(seed, repeats)) < kLargestSource);
    }
  }
}

}  // namespace
}  // namespace kfuse::testing
