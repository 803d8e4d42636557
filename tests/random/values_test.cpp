// Random graphs keep their values, through the passes and on the simulator.
// KFUSE_RANDOM_GRAPHS=FIRST:END chooses the seeds.
#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"
#include "tests/random/search.h"

namespace kfuse::testing {
namespace {

void check_seeds(int usual_count, Check check) {
  const auto seeds = chosen_seeds(usual_count);
  Tally tally;
  for (const uint64_t seed : seeds) {
    if (const std::optional<Failure> failure = find_failure(seed, check, tally)) {
      FAIL_CHECK(to_string(*failure));
    }
  }
  fmt::print("{} seeds: {} kernels; elements equal: {}, within bounds: {}, unbounded: {}\n",
             seeds.size(), tally.kernels, tally.equal, tally.bounded, tally.unbounded);
  CHECK(tally.equal > 0);
}

TEST_CASE("passes keep the values of random graphs") { check_seeds(kSeedsForPasses, check_passes); }

TEST_CASE("kernels give the values of random graphs") {
  // So that NVRTC is loaded and started once, and not by each check's process.
  Builder b;
  compile_for_sim(finish(-b.input({kF32, {2}})));
  check_seeds(80, check_kernels);
}

}  // namespace
}  // namespace kfuse::testing
