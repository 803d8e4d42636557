// CUB's collectives, compiled from the headers of the CUDA installation, give the right values.

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "codegen/nvrtc/nvrtc.h"
#include "support/files.h"
#include "tests/clients/sim/harness.h"

namespace kfuse::sim {
namespace {

constexpr uint32_t kCubThreads = 128;
constexpr int kCubTile = 512;
constexpr int kCubTiles = 3;

// The class Nvrtc compiles only sources that include nothing.
std::string compile_with_headers(const std::string& source, int arch) {
  const Nvrtc loaded = value_of(Nvrtc::load(default_nvrtc_path()));
  void* const library = dlopen(default_nvrtc_path().c_str(), RTLD_NOW | RTLD_NOLOAD);
  REQUIRE(library != nullptr);
#define KFUSE_NVRTC(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
  nvrtcProgram program = nullptr;
  REQUIRE(KFUSE_NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "cub.cu", 0, nullptr,
                                          nullptr) == NVRTC_SUCCESS);
  const std::string target =
      fmt::format("-arch=compute_{}", std::min(arch, loaded.architectures().back()));
  // From CUDA 13 on, CUB is in a folder of its own.
  const std::array options = {"-std=c++17", target.c_str(), "-I" KFUSE_CUDA_INCLUDE,
                              "-I" KFUSE_CUDA_INCLUDE "/cccl"};
  const bool compiles =
      KFUSE_NVRTC(nvrtcCompileProgram)(program, options.size(), options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (compiles ? KFUSE_NVRTC(nvrtcGetPTXSize) : KFUSE_NVRTC(nvrtcGetProgramLogSize))(program, &size);
  std::string text(size, '\0');
  (compiles ? KFUSE_NVRTC(nvrtcGetPTX) : KFUSE_NVRTC(nvrtcGetProgramLog))(program, text.data());
  KFUSE_NVRTC(nvrtcDestroyProgram)(&program);
#undef KFUSE_NVRTC
  INFO(text);
  REQUIRE(compiles);
  text.pop_back();
  return text;
}

// Checks that `kernel` gives what `expect` makes of each tile.
template <typename T, typename Expect>
void check_tiles(Device& device, std::string_view kernel, const std::vector<T>& x, Expect expect) {
  CAPTURE(kernel);
  std::vector<int> expected;
  for (auto tile = x.begin(); tile != x.end(); tile += kCubTile) {
    std::ranges::copy(expect(std::vector<T>(tile, tile + kCubTile)), std::back_inserter(expected));
  }
  std::vector<int> y(expected.size());
  value_of(device.launch(kernel, linear(kCubTiles, kCubThreads), device.input("x", x),
                         device.output("y", y)));
  CHECK(y == expected);
}

template <typename T, typename Key = std::identity>
std::vector<int> stable_order(const std::vector<T>& x, Key key = {}) {
  std::vector<int> order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int k) { return key(x[k]); });
  return order;
}

TEST_CASE("CUB's sorts, scans, sum and histogram are right") {
  const std::string source = value_of(read_file("tests/clients/sim/kernels/cub.cu"));
  Device device(value_of(Module::parse(compile_with_headers(source, GENERATE(75, 90, 120)))));
  device.options.seed = 1;
  std::mt19937 random(1);
  std::vector<int> x(size_t{kCubTiles} * kCubTile);
  std::ranges::generate(x, [&] { return static_cast<int>(random() % 2001) - 1000; });
  std::vector<float> keys(x.size());
  std::ranges::transform(x, keys.begin(), [](int k) { return static_cast<float>(k) / 7; });

  using Tile = std::vector<int>;
  check_tiles(device, "radix_sort", keys, [](const auto& tile) { return stable_order(tile); });
  check_tiles(device, "rank", x, [](const Tile& tile) {
    return stable_order(stable_order(tile, [](int k) { return k & 15; }));
  });
  for (const char* kernel : {"raking_scan", "warp_scans"}) {
    check_tiles(device, kernel, x, [](Tile tile) {
      std::partial_sum(tile.begin(), tile.end(), tile.begin());
      return tile;
    });
  }
  check_tiles(device, "sum", x,
              [](const Tile& tile) { return Tile{std::reduce(tile.begin(), tile.end())}; });
  check_tiles(device, "histogram", x, [](const Tile& tile) {
    Tile counts(16);
    for (const int k : tile) ++counts[k & 15];
    return counts;
  });

  // A merge reads one key past its last, and drops it.
  std::vector<int> y(x.size());
  check_error(device.launch("merge_sort", linear(1, kCubThreads), device.input("x", x),
                            device.output("y", y)),
              absl::StatusCode::kFailedPrecondition, "never written");
  device.options.checks_shared_memory = false;
  check_tiles(device, "merge_sort", x, [](Tile tile) {
    std::ranges::sort(tile);
    return tile;
  });
}

}  // namespace
}  // namespace kfuse::sim
