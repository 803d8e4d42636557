// Takes runs of one launch's blocks through the simulator, behind a model of the caches. It reads
// the request that sampling.py writes from its standard input, and prints the counts as JSON.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "bench/kernel_counts/caches.h"
#include "clients/sim/profile.h"
#include "support/status.h"
#include "support/tensor.h"

namespace kfuse::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Flow, touched_sectors, fewest_sectors, l2_sectors,
                                   memory_sectors, used_bytes, vector_bytes, whole_sector_bytes)

namespace {

using Json = nlohmann::json;

constexpr int64_t kTileBytes = 1 << 18;

// Makes buffers that take no memory until they are written, and last until the exit.
class Buffers {
 public:
  // Floats are normally distributed, so that branches on them go as they would in use: one tile of
  // them is mapped again and again. Integers are zero, which is an index into anything.
  absl::StatusOr<char*> make(std::string_view dtype_name, int64_t bytes) {
    constexpr int kProtection = PROT_READ | PROT_WRITE;
    constexpr int kFlags = MAP_PRIVATE | MAP_NORESERVE;
    void* const zeros =
        mmap(nullptr, bytes + kTileBytes, kProtection, kFlags | MAP_ANONYMOUS, -1, 0);
    if (zeros == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a buffer");
    char* const data = static_cast<char*>(zeros);
    KFUSE_ASSIGN_OR_RETURN(const DType dtype, dtype_named(dtype_name));
    if (!is_float(dtype)) return data;
    if (!tiles_.contains(dtype)) {
      KFUSE_ASSIGN_OR_RETURN(tiles_[dtype], make_tile(dtype));
    }
    for (int64_t at = 0; at < bytes; at += kTileBytes) {
      if (mmap(data + at, kTileBytes, kProtection, kFlags | MAP_FIXED, tiles_[dtype], 0) ==
          MAP_FAILED) {
        return absl::ErrnoToStatus(errno, "cannot fill a buffer");
      }
    }
    return data;
  }

 private:
  static absl::StatusOr<DType> dtype_named(std::string_view name) {
    for (int number = 1; const std::optional<DType> dtype = dtype_from_number(number); ++number) {
      if (name_of(*dtype) == name) return *dtype;
    }
    return invalid_argument("there is no dtype {}", quote(name));
  }

  static absl::StatusOr<int> make_tile(DType dtype) {
    const int64_t count = kTileBytes / bytes_of(dtype);
    Tensor tile = Tensor::zeros(dtype, {count});
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    for (int64_t k = 0; k < count; ++k) tile.set(k, Scalar::from_real(dtype, normal(random)));
    const int file = memfd_create("tile", 0);
    if (write(file, tile.bytes.data(), kTileBytes) == kTileBytes) return file;
    return absl::ErrnoToStatus(errno, "cannot write a tile");
  }

  std::map<DType, int> tiles_;  // File descriptors.
};

// Each argument's bits. A buffer's name is its position among the buffers.
absl::StatusOr<std::vector<uint64_t>> make_arguments(const Json& request, sim::Memory& memory) {
  Buffers buffers;
  std::vector<sim::Address> addresses;
  for (const Json& buffer : request.at("buffers")) {
    const int64_t offset = buffer.at("offset");
    const int64_t bytes = buffer.at("bytes");
    KFUSE_ASSIGN_OR_RETURN(const char* const data,
                           buffers.make(buffer.at("dtype").get<std::string>(), offset + bytes));
    const std::string name = fmt::to_string(addresses.size());
    KFUSE_ASSIGN_OR_RETURN(addresses.emplace_back(),
                           memory.map(name, data + offset, bytes, sim::Access::kInitialized));
  }
  std::vector<uint64_t> words;
  for (const Json& argument : request.at("arguments")) {
    words.push_back(argument.is_number() ? argument.get<int64_t>()
                                         : addresses.at(argument.at("buffer")));
  }
  return words;
}

// The sums of the runs' profiles.
Json sum_profiles(std::span<const sim::Profile> profiles) {
  sim::Counters counters;
  std::map<uint32_t, uint64_t> executions;
  for (const sim::Profile& profile : profiles) {
    counters += profile.counters;
    for (const auto& [line, count] : profile.warp_executions) executions[line] += count;
  }
  return {{"bank_conflicts", counters.bank_conflicts}, {"warp_executions", executions}};
}

absl::StatusOr<Json> sample_launch(const Json& request) {
  const std::string kernel = request.at("kernel");
  KFUSE_ASSIGN_OR_RETURN(const sim::Module module,
                         sim::Module::parse(request.at("ptx").get<std::string>()));
  sim::Memory memory;
  KFUSE_ASSIGN_OR_RETURN(const std::vector<uint64_t> words, make_arguments(request, memory));
  std::vector<const void*> parameters;
  parameters.reserve(words.size());
  for (const uint64_t& word : words) parameters.push_back(&word);
  const std::array<uint32_t, 3> grid = request.at("grid");
  const sim::LaunchShape shape{
      {grid[0], grid[1], grid[2]}, {request.at("threads")}, request.at("dynamic_shared_bytes")};
  const std::vector<uint32_t> indirect = request.at("indirect_lines");
  const Caches::Settings settings{request.at("l1_bytes"),
                                  request.at("l2_bytes"),
                                  request.at("l2_capacity"),
                                  {indirect.begin(), indirect.end()}};

  std::vector<sim::Profile> profiles;
  std::vector<Flows> runs;
  LoadedBytes loaded;
  std::optional<Caches> caches;
  for (const Json& run : request.at("runs")) {
    const sim::BlockRange blocks{run.at(0), run.at(1)};
    if (!caches || request.at("runs_start_cold")) caches.emplace(settings, loaded);
    const sim::LaunchOptions options{.only_blocks = blocks,
                                     .checks_shared_memory = request.at("checks_shared_memory"),
                                     .profiles = &profiles,
                                     .observer = std::bind_front(&Caches::access, &*caches)};
    KFUSE_RETURN_IF_ERROR(module.launch(kernel, shape, parameters, memory, options).status());
    runs.push_back(caches->take_flows());
  }
  Json report = sum_profiles(profiles);
  report["runs"] = runs;
  report["loaded_bytes"] = loaded;
  return report;
}

}  // namespace
}  // namespace kfuse::bench

int main() try {
  const auto report = kfuse::bench::sample_launch(nlohmann::json::parse(std::cin));
  if (!report.ok()) {
    fmt::print(stderr, "{}\n", kfuse::message_of(report.status()));
    return 1;
  }
  fmt::print("{}\n", report->dump());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
