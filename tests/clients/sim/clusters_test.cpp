// Clusters of blocks: values, sampling, refused launches, and a planted fault for each check.

#include <numeric>

#include "tests/clients/sim/harness.h"

namespace kfuse::sim {
namespace {

Module cluster_module() { return value_of(Module::parse(ptx_of("clusters", GENERATE(90, 120)))); }

TEST_CASE("the blocks of a cluster read and write each other's shared memory") {
  Device device(cluster_module());
  device.options.seed = GENERATE(0, 1, 2);
  constexpr uint32_t kBlocks = 24;
  constexpr uint32_t kThreads = 48;
  std::vector<int> x(kBlocks);
  std::iota(x.begin(), x.end(), 100);
  for (const auto& [kernel, size] : {std::pair{"pull_sums", 8}, {"push_sums", 4}}) {
    CAPTURE(kernel);
    std::vector<int> y(kBlocks * kThreads), expected;
    value_of(device.launch(kernel, {{kBlocks}, {kThreads}, 16}, device.input("x", x),
                           device.output("y", y)));
    for (auto first = x.begin(); first != x.end(); first += size) {
      expected.insert(expected.end(), size * kThreads, std::accumulate(first, first + size, 0));
    }
    CHECK(y == expected);
  }
  std::vector<int> counts(2);
  value_of(device.launch("count_threads", linear(4, kThreads), device.output("counts", counts)));
  CHECK(counts == std::vector<int>(2, 2 * kThreads));
}

TEST_CASE("a sample takes whole clusters") {
  Device device(cluster_module());
  const auto sample = [&](uint64_t blocks) {
    device.options.sample_blocks = blocks;
    std::vector<int> counts(4);
    const Counters counters =
        value_of(device.launch("count_threads", linear(8, 5), device.output("counts", counts)));
    return std::pair(counters.blocks, counts);
  };
  CHECK(sample(1) == std::pair(uint64_t{2}, std::vector{10, 0, 0, 0}));
  CHECK(sample(5) == std::pair(uint64_t{4}, std::vector{10, 0, 10, 0}));
}

TEST_CASE("a cluster that does not fit the grid or the GPU is refused") {
  using enum absl::StatusCode;
  const auto parse = [](std::string_view shape) {
    return Module::parse(fmt::format("{}.entry k() .reqnctapercluster {} {{}}", kPtxHeader, shape));
  };
  const auto launch = [&](std::string_view shape, Dim3 grid) {
    return Device(value_of(parse(shape))).launch("k", {grid});
  };
  CHECK(value_of(launch("8, 1, 1", {16, 3})).blocks == 48);
  check_error(launch("4", {6, 2}), kInvalidArgument, "not a multiple of the cluster of 4 blocks");
  check_error(launch("16", {16}), kInvalidArgument, "cluster of 16 blocks is not between 1 and 8");
  check_error(launch("0", {16}), kInvalidArgument, "cluster of 0 blocks");
  check_error(parse("2, 2"), kUnimplemented, "more than one dimension");
}

TEST_CASE("each planted fault of a cluster is caught in any order, and its mended twin passes") {
  const std::pair<const char*, const char*> faults[] = {
      {"block_barrier_only", "no cluster barrier separates them"},
      {"reused_too_soon", "no cluster barrier separates them"},
      {"write_after_arrive", "races with a write by thread (0, 0, 0) of block"},
      {"read_before_wait", "no cluster barrier separates them"},
      {"own_write_after_arrive", "races with a write by thread (0, 0, 0): no barrier"},
      {"visitors_race", "no barrier separates them"},
      {"relaxed_without_fence", "no cluster barrier separates them"},
      {"write_after_fence", "no cluster barrier separates them"},
      {"fence_after_arrive", "no cluster barrier separates them"},
      {"fence_of_another_thread", "no cluster barrier separates them"},
      {"fence_not_after_the_write", "no cluster barrier separates them"},
      {"fence_of_block_scope", "no cluster barrier separates them"},
      {"unreleased_for_two_barriers", "no cluster barrier separates them"},
      {"unreleased_in_own_block", "races with a write by thread (0, 0, 0): no barrier"},
      {"one_reader_without_fence", "races with a read"},
      {"remote_write_not_released", "no cluster barrier separates them"},
      {"remote_read_under_way", "which may have exited"},
      {"remote_write_under_way", "which may have exited"},
      {"not_started", "which may not have started"},
      {"no_last_barrier", "which may have exited"},
      {"read_after_last_arrive", "which may have exited"},
      {"exit_without_wait", "which may have exited"},
      {"block_skips_barrier", "block (3, 0, 0), thread (0, 0, 0): exits without arriving"},
      {"lane_skips_barrier", "thread (40, 0, 0): exits without arriving"},
      {"arrives_twice", "arrives at the cluster barrier twice"},
      {"waits_twice", "before it has arrived"},
      {"unwritten_peer", "never written"},
      {"peer_overrun", "is out of bounds: its size is 4"},
      {"rank_too_high", "rank 2 of a cluster of 2"},
      {"maps_global", "which is not in shared memory"},
      {"peer_as_own", "names another state space"},
  };
  Device device(cluster_module());
  std::vector<int> y(256);
  const Address address = device.map("y", y, Access::kInitialized);
  for (const auto& [kernel, message] : faults) {
    for (uint64_t seed = 0; seed < 6; ++seed) {
      CAPTURE(kernel, seed);
      device.options.seed = seed;
      require_ok(device.launch(kernel, linear(4, 64), address, 0).status());
      check_error(device.launch(kernel, linear(4, 64), address, 1),
                  absl::StatusCode::kFailedPrecondition, message);
    }
  }
}

}  // namespace
}  // namespace kfuse::sim
