// Cooperating threads, the counters, and the options of a launch.

#include <numeric>
#include <set>

#include "clients/sim/profile.h"
#include "tests/clients/sim/harness.h"

namespace kfuse::sim {
namespace {

template <typename T>
std::vector<T> counting(size_t size) {
  std::vector<T> values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// So that the number of sectors does not depend on the allocator.
struct alignas(32) Sector {
  float values[8];
};

using Widths = decltype(Transfers::accesses);

TEST_CASE("every thread of a three-dimensional launch runs") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<uint32_t> out(24 * 45);
  value_of(device.launch("positions", {{2, 3, 4}, {5, 3, 3}}, device.output("out", out)));
  CHECK(out == counting<uint32_t>(out.size()));
}

TEST_CASE("a row reduction gives the same sums in any order") {
  Device device(module_for_each_architecture("cooperation"));
  device.options.seed = GENERATE(std::optional<uint64_t>(), 1, 2);
  const std::vector<int> x = counting<int>(3 * 1001);
  std::vector<int> sums(3);
  value_of(device.launch("row_sums", {{3}, {128}, 16}, device.input("x", x),
                         device.output("sums", sums), 1001));
  CHECK(sums == std::vector{500500, 500500 + 1001 * 1001, 500500 + 2 * 1001 * 1001});
}

TEST_CASE("shuffles and votes wait neither for exited lanes nor for missing ones") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<uint32_t> out(24 * 8);
  value_of(device.launch("exchanges", linear(1, 29), device.output("out", out), 24));
  std::vector<uint32_t> expected;
  for (uint32_t lane = 0; lane < 24; ++lane) {
    const bool second_segment = lane / 8 == 1;
    expected.insert(expected.end(),
                    {lane % 8 >= 3 ? lane - 3 : lane, lane % 8 < 5 ? lane + 3 : lane, lane ^ 5,
                     lane / 8 * 8 + 2, 0x249249, !second_segment, second_segment, !second_segment});
  }
  CHECK(out == expected);
}

TEST_CASE("barriers count votes") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<int> out(70);
  value_of(device.launch("block_votes", linear(1, 70), device.output("out", out)));
  CHECK(out == std::vector(70, 2401));
}

TEST_CASE("atomics") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<int> totals(7);
  std::vector<float> sum(1);
  value_of(device.launch("atomics", linear(3, 41),
                         device.map("totals", totals, Access::kInitialized),
                         device.map("sum", sum, Access::kInitialized)));
  CHECK(totals == std::vector{122 * 123 / 2, -117, 117, 127, 3, 7, 1});
  CHECK(sum[0] == 61.5F);
}

TEST_CASE("a seed fixes an order of blocks and warps") {
  Device device(module_for_each_architecture("cooperation"));
  const auto order_for = [&](std::optional<uint64_t> seed) {
    std::vector<uint32_t> next(1), order(12 * 4);
    device.options.seed = seed;
    value_of(device.launch("tickets", linear(12, 128),
                           device.map("next", next, Access::kInitialized),
                           device.output("order", order)));
    return order;
  };
  const std::vector<uint32_t> plain = order_for(std::nullopt);
  CHECK(std::ranges::is_sorted(plain));
  CHECK(order_for(5) == order_for(5));
  std::set<uint32_t> first_blocks, first_warps;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const std::vector<uint32_t> order = order_for(seed);
    CHECK(std::ranges::is_permutation(order, plain));
    first_blocks.insert(order[0] / 128);
    first_warps.insert(order[0] % 128);
  }
  CHECK(first_blocks.size() > 1);
  CHECK(first_warps.size() > 1);
}

TEST_CASE("bytes, sectors and widths are counted for each buffer") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<Sector> x(51), y(51);
  const Counters counters = value_of(device.launch(
      "copy_vectors", linear(2, 64), device.input("x", x) + 16, device.output("y", y), 100));
  CHECK(counters.blocks == 2);
  const Traffic& source = counters.buffers.at("x");
  CHECK(source.read.bytes == 1600);
  CHECK(source.read.accesses == Widths{0, 0, 0, 0, 100, 0});
  CHECK(source.read.sectors == 50 + 4);  // Each warp starts in the middle of one.
  CHECK(source.written.bytes == 0);
  const Traffic& target = counters.buffers.at("y");
  CHECK(target.written.bytes == 1600);
  CHECK(target.written.accesses == Widths{0, 0, 0, 0, 100, 0});
  CHECK(target.written.sectors == 50);
  CHECK(target.read.bytes == 0);
}

TEST_CASE("a sector that scattered lanes share counts once") {
  Device device(module_for_each_architecture("cooperation"));
  const std::vector<Sector> x(4);
  const std::vector<int> indices = {31, 0, 17, 1, 30, 16, 7};
  std::vector<float> y(indices.size());
  const Counters counters =
      value_of(device.launch("gather", linear(1, y.size()), device.input("x", x),
                             device.input("indices", indices), device.output("y", y)));
  CHECK(counters.buffers.at("x").read.sectors == 3);
  CHECK(counters.buffers.at("x").read.accesses == Widths{0, 0, 7, 0, 0, 0});
}

TEST_CASE("lanes meet again after a loop that they leave one by one") {
  Device device(module_for_each_architecture("cooperation"));
  const std::vector<int> x = counting<int>(32);
  std::vector<Sector> y(4);
  const Counters counters =
      value_of(device.launch("rejoin", linear(1, 32), device.input("x", x), device.output("y", y)));
  CHECK(counters.buffers.at("y").written.sectors == 4);
}

TEST_CASE("instructions are counted, and lanes meet again though a block is laid out last") {
  Device device(value_of(Module::parse(std::string(kPtxHeader) + R"(
    .entry count() {
      .reg .pred p; .reg .f32 x;
      setp.lt.u32 p, %tid.x, 8;
      @p bra cold;
    join:
      add.rz.ftz.sat.f32 x, 1.0, 2.0;
      ret;
    cold:
      mov.f32 x, 0.0;
      bra join;
    })")));
  const Counters counters = value_of(device.launch("count", linear(3, 40)));
  CHECK(counters.warp_instructions == 3 * (6 + 4));
  CHECK(counters.thread_instructions == 3 * (40 * 4 + 8 * 2));
}

TEST_CASE("bank conflicts") {
  Device device(module_for_each_architecture("cooperation"));
  std::vector<Sector> y(16);
  const Address out = device.output("y", y);
  const auto conflicts = [&](std::string_view kernel, int stride) {
    return value_of(device.launch(kernel, linear(1, 32), stride, out)).bank_conflicts;
  };
  // Each kernel stores once and loads once.
  CHECK(conflicts("banks_4", 0) == 0);
  CHECK(conflicts("banks_4", 1) == 0);
  CHECK(conflicts("banks_4", 2) == 2 * 1);
  CHECK(conflicts("banks_4", 32) == 2 * 31);
  CHECK(conflicts("banks_4", 33) == 0);
  CHECK(conflicts("banks_16", 1) == 0);
  CHECK(conflicts("banks_16", 8) == 2 * 4 * 7);
}

TEST_CASE("a sample of the blocks is spread evenly, and leaves its outputs readable") {
  Device device(module_for_each_architecture("cooperation"));
  device.options.sample_blocks = 4;
  std::vector<uint32_t> out(10, 99);
  const Address address = device.output("out", out);
  const Counters counters = value_of(device.launch("positions", linear(10, 1), address));
  CHECK(out == std::vector<uint32_t>{0, 99, 2, 99, 99, 5, 99, 7, 99, 99});
  CHECK(counters.blocks == 4);
  CHECK(counters.buffers.at("out").written.bytes == 16);
  CHECK(device.memory.is_written(address, 40));
}

TEST_CASE("a seeded sample is as likely to take any block as another") {
  Device device(value_of(Module::parse(ptx_of("cooperation", 90))));
  constexpr int kTrials = 2000;
  std::vector<uint32_t> out(10), taken(10);
  const Address address = device.output("out", out);
  for (int seed = 0; seed < kTrials; ++seed) {
    std::ranges::fill(out, 99);
    device.options = {.seed = seed, .sample_blocks = 2};
    REQUIRE(value_of(device.launch("positions", linear(10, 1), address)).blocks == 2);
    for (size_t k = 0; k < out.size(); ++k) taken[k] += out[k] != 99;
  }
  for (const uint32_t count : taken) CHECK(count == Approx(kTrials / 5).epsilon(0.15));
}

TEST_CASE("a range of the blocks runs alone, and an observer sees each of its accesses") {
  Device device(value_of(Module::parse(ptx_of("cooperation", 90))));
  std::vector<uint32_t> out(10 * 34);
  const Address address = device.output("out", out);
  // The block, the warp, the first element and the lanes.
  std::vector<std::array<uint64_t, 4>> seen;
  device.options.observer = [&](const WarpTransfer& x) {
    CHECK((x.buffer == "out" && x.width == 4 && x.writes && !x.reads));
    seen.push_back({x.block, x.warp, (x.addresses.front() - address) / 4, x.addresses.size()});
  };
  device.options.only_blocks = {7, 2};
  CHECK(value_of(device.launch("positions", {{5, 2}, {34}}, address)).blocks == 2);
  CHECK(seen == decltype(seen){{7, 0, 238, 32}, {7, 1, 270, 2}, {8, 0, 272, 32}, {8, 1, 304, 2}});
  for (const BlockRange outside : {BlockRange{9, 2}, {0, 11}, {3, 0}}) {
    device.options.only_blocks = outside;
    check_error(device.launch("positions", linear(10, 1), address),
                absl::StatusCode::kInvalidArgument, "are not whole clusters of the grid");
  }
}

TEST_CASE("a profile has each line's executions, and its distinct bytes and full sectors") {
  Device device(value_of(Module::parse(std::string(kPtxHeader) + R"(.entry k(.param .u64 x) {
    .reg .b64 a, b; .reg .b32 v; .reg .pred p; ld.param.u64 a, [x];
    ld.global.b32 v, [a];
    mad.wide.u32 b, %tid.x, 4, a; setp.ge.u32 p, %tid.x, 32; @p ret;
    st.global.b32 [b+4], v;
  })")));
  alignas(32) std::array<int, 40> x{};
  const Address address = value_of(device.memory.map("x", &x, sizeof x, Access::kInitialized));
  std::vector<Profile> profiles;
  device.options.profiles = &profiles;
  value_of(device.launch("k", linear(3, 64), address));
  REQUIRE(profiles.size() == 1);
  const Profile& profile = profiles.front();
  CHECK(profile.warp_executions == std::map<uint32_t, uint64_t>{{3, 6}, {4, 6}, {5, 18}, {6, 3}});
  REQUIRE(profile.accesses.size() == 2);
  const Profile::Bytes read = profile.accesses.at({4, "x", 4, false});
  CHECK(read.all == 6 * 4);
  CHECK(read.in_full_sectors == 0);
  const Profile::Bytes written = profile.accesses.at({6, "x", 4, true});
  CHECK(written.all == 3 * 128);
  CHECK(written.in_full_sectors == 3 * 96);
}

TEST_CASE("a launch that the driver would refuse is refused") {
  using enum absl::StatusCode;
  const Module module = value_of(Module::parse(ptx_of("cooperation", 90)));
  CHECK(value_of(module.parameter_sizes("row_sums")) == std::vector<size_t>{8, 8, 4});
  Device device(module);
  const Address null = 0;
  check_error(device.launch("absent", linear(1, 1)), kNotFound, "absent");
  check_error(device.launch("positions", linear(1, 1)), kInvalidArgument, "1 parameters, not 0");
  check_error(device.launch("positions", linear(0, 1), null), kInvalidArgument, "grid (0, 1, 1)");
  check_error(device.launch("positions", {{1, 65536}}, null), kInvalidArgument, "grid (1, 65536");
  check_error(device.launch("positions", {{}, {64, 32}}, null), kInvalidArgument, "2048 threads");
  check_error(device.launch("positions", {{}, {}, 1 << 20}, null), kInvalidArgument, "shared");
  check_error(device.launch("row_sums", linear(1, 288), null, null, 1), kInvalidArgument,
              "limit of 256");
}

}  // namespace
}  // namespace kfuse::sim
