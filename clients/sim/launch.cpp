#include "clients/sim/launch.h"

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <numeric>
#include <random>

#include "clients/sim/cluster_runner.h"
#include "clients/sim/launch_state.h"
#include "support/status.h"

namespace kfuse::sim {
namespace {

// The limits of CUDA's most generous GPU.
constexpr Dim3 kMaxGrid{INT32_MAX, UINT16_MAX, UINT16_MAX};
constexpr Dim3 kMaxBlock{kMaxBlockThreads, kMaxBlockThreads, 64};
constexpr uint64_t kMaxSharedBytes = 227 << 10;
constexpr uint32_t kMaxClusterSize = 8;  // More needs an attribute that not every GPU honours.

uint64_t volume(const Dim3& dim) { return uint64_t{dim.x} * dim.y * dim.z; }

absl::Status check_dimensions(std::string_view what, const Dim3& dim, const Dim3& limit) {
  if (dim.x <= limit.x && dim.y <= limit.y && dim.z <= limit.z && volume(dim) > 0) {
    return absl::OkStatus();
  }
  return invalid_argument("the {} {} is not between (1, 1, 1) and {}", what, to_string(dim),
                          to_string(limit));
}

absl::Status check_launch(const Kernel& kernel, const LaunchShape& shape,
                          std::span<const void* const> parameters) {
  KFUSE_RETURN_IF_ERROR(check_dimensions("grid", shape.grid, kMaxGrid));
  KFUSE_RETURN_IF_ERROR(check_dimensions("block", shape.block, kMaxBlock));
  if (volume(shape.block) > kernel.max_threads) {
    return invalid_argument("a block of {} threads is over the limit of {}", volume(shape.block),
                            kernel.max_threads);
  }
  const std::vector block = {shape.block.x, shape.block.y, shape.block.z};
  if (!kernel.block_shape.empty() && block != kernel.block_shape) {
    return invalid_argument("it requires a block of ({}), not {}",
                            fmt::join(kernel.block_shape, ", "), to_string(shape.block));
  }
  if (kernel.cluster_size == 0 || kernel.cluster_size > kMaxClusterSize) {
    return invalid_argument("a cluster of {} blocks is not between 1 and {}", kernel.cluster_size,
                            kMaxClusterSize);
  }
  if (shape.grid.x % kernel.cluster_size != 0) {
    return invalid_argument("the grid {} is not a multiple of the cluster of {} blocks",
                            to_string(shape.grid), kernel.cluster_size);
  }
  const uint64_t shared_bytes = uint64_t{kernel.shared_bytes} + shape.dynamic_shared_bytes;
  if (shared_bytes > kMaxSharedBytes) {
    return invalid_argument("{} bytes of shared memory are over the limit of {}", shared_bytes,
                            kMaxSharedBytes);
  }
  if (parameters.size() != kernel.parameter_count) {
    return invalid_argument("it takes {} parameters, not {}", kernel.parameter_count,
                            parameters.size());
  }
  if (std::ranges::count(parameters, nullptr) > 0) {
    return invalid_argument("the pointer to a parameter is null");
  }
  return absl::OkStatus();
}

absl::Status check_range(const BlockRange& blocks, const Dim3& grid, uint32_t cluster_size) {
  if (blocks.count > 0 && blocks.count <= volume(grid) &&
      blocks.first <= volume(grid) - blocks.count && blocks.first % cluster_size == 0 &&
      blocks.count % cluster_size == 0) {
    return absl::OkStatus();
  }
  return invalid_argument("{} blocks from block {} on are not whole clusters of the grid {}",
                          blocks.count, blocks.first, to_string(grid));
}

std::vector<std::byte> pack_arguments(const Kernel& kernel,
                                      std::span<const void* const> parameters) {
  std::vector<std::byte> arguments(kernel.argument_bytes);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Variable& parameter = kernel.variables[i];
    std::copy_n(static_cast<const std::byte*>(parameters[i]), parameter.size,
                arguments.begin() + parameter.offset);
  }
  return arguments;
}

// The caller may have set another rounding mode, or flush-to-zero, as PyTorch can.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// Runs a cluster from each of `count` equal stretches of `blocks`. A stride that is coprime to the
// count visits each stretch once, and needs no list of them.
void run_clusters(LaunchState& launch, const BlockRange& blocks, uint64_t count) {
  std::optional<std::mt19937_64> random;
  uint64_t sample = 0;
  uint64_t stride = 1;
  if (launch.options.seed) {
    random.emplace(*launch.options.seed);
    sample = (*random)() % count;
    stride = (*random)() % count;
    while (std::gcd(stride, count) != 1) ++stride;
  }
  ClusterRunner runner(launch, random ? &*random : nullptr);
  const uint32_t cluster_size = launch.kernel.cluster_size;
  const __uint128_t total = blocks.count / cluster_size;
  for (uint64_t i = 0; i < count && launch.status.ok(); ++i) {
    const uint64_t within = random && count < total ? (*random)() % total : 0;
    runner.run(blocks.first / cluster_size + (sample * total + within) / count);
    launch.counters.blocks += cluster_size;
    sample = (sample + stride) % count;
  }
}

uint64_t clusters_to_run(uint64_t clusters, uint32_t cluster_size, const LaunchOptions& options) {
  if (options.sample_blocks == 0) return clusters;
  return std::clamp<uint64_t>(options.sample_blocks / cluster_size, 1, clusters);
}

Profile take_profile(LaunchState& launch) {
  Profile profile{
      launch.kernel.name, launch.shape, launch.counters, {}, std::move(launch.accesses)};
  for (size_t pc = 0; pc < launch.executions.size(); ++pc) {
    const Instruction& instruction = launch.kernel.code[pc];
    if (instruction.counted) profile.warp_executions[instruction.line] += launch.executions[pc];
  }
  return profile;
}

}  // namespace

absl::StatusOr<Counters> run_kernel(const Kernel& kernel, const LaunchShape& shape,
                                    std::span<const void* const> parameters, AddressSpace& global,
                                    const LaunchOptions& options) {
  if (const absl::Status status = check_launch(kernel, shape, parameters); !status.ok()) {
    return with_context(status, fmt::format("cannot launch kernel {}", quote(kernel.name)));
  }
  const BlockRange blocks = options.only_blocks.value_or(BlockRange{0, volume(shape.grid)});
  KFUSE_RETURN_IF_ERROR(check_range(blocks, shape.grid, kernel.cluster_size));
  const uint32_t thread_count = volume(shape.block);
  const uint32_t warp_count = (thread_count + kWarpSize - 1) / kWarpSize;
  const uint32_t dynamic_offset = (kernel.shared_bytes + 255) / 256 * 256;
  LaunchState launch{
      .kernel = kernel,
      .shape = shape,
      .options = options,
      .global = global,
      .arguments = pack_arguments(kernel, parameters),
      .thread_count = thread_count,
      .warp_count = warp_count,
      .dynamic_shared_offset = dynamic_offset,
      .shared = SharedMemory(dynamic_offset + shape.dynamic_shared_bytes, warp_count,
                             kernel.cluster_size),
  };
  const uint64_t count =
      clusters_to_run(blocks.count / kernel.cluster_size, kernel.cluster_size, options);
  if (options.profiles != nullptr) launch.executions.resize(kernel.code.size());

  const DefaultFloatEnvironment environment;
  run_clusters(launch, blocks, count);
  KFUSE_RETURN_IF_ERROR(launch.status);

  for (const auto& [mapping, traffic] : launch.traffic) {
    Traffic& total = launch.counters.buffers[mapping->name()];
    total.read += traffic.read;
    total.written += traffic.written;
  }
  if (launch.counters.blocks < volume(shape.grid)) global.set_all_written();
  if (options.profiles != nullptr) options.profiles->push_back(take_profile(launch));
  return std::move(launch.counters);
}

}  // namespace kfuse::sim
