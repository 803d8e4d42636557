// Runs a sample of the blocks of a saved plan in the simulator, and prints each launch's profile as
// JSON. It leaves each kernel's PTX and cubin beside the plan. bench.kernel_counts runs it.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <random>

#include "clients/runtime/binding.h"
#include "clients/runtime/sim_device.h"
#include "clients/sim/profile.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kFewestBlocks = 32;
constexpr double kShareOfBlocks = 1.0 / 32;
constexpr int64_t kTileBytes = 1 << 20;

// Zeros that take no memory until they are written. Like the inputs, they last until the exit.
absl::StatusOr<char*> map_zeros(int64_t bytes) {
  void* const data = mmap(nullptr, bytes + kTileBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map a buffer");
  return static_cast<char*>(data);
}

// Floats are normally distributed, so that branches on them go as they would in use: one tile of
// them is mapped again and again. Integers are zero, which is an index into anything.
absl::StatusOr<char*> map_input(const runtime::TensorLayout& layout, std::mt19937& random) {
  KFUSE_ASSIGN_OR_RETURN(char* const data, map_zeros(layout.bytes));
  if (!is_float(layout.dtype)) return data;
  Tensor tile = Tensor::zeros(layout.dtype, {kTileBytes / bytes_of(layout.dtype)});
  std::normal_distribution<double> normal;
  for (int64_t k = 0; k < std::min(layout.bytes, kTileBytes) / bytes_of(layout.dtype); ++k) {
    tile.set(k, Scalar::from_real(layout.dtype, normal(random)));
  }
  const int file = memfd_create("tile", 0);
  bool mapped = write(file, tile.bytes.data(), kTileBytes) == kTileBytes;
  for (int64_t at = 0; mapped && at < layout.bytes; at += kTileBytes) {
    mapped = mmap(data + at, kTileBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_NORESERVE | MAP_FIXED, file, 0) != MAP_FAILED;
  }
  if (!mapped) return absl::ErrnoToStatus(errno, "cannot map an input");
  close(file);
  return data;
}

absl::Status simulate(const std::shared_ptr<const runtime::Plan>& plan,
                      runtime::Simulation& simulation) {
  KFUSE_ASSIGN_OR_RETURN(const runtime::Binding binding, runtime::bind_symbols(*plan, {}));
  std::mt19937 random(1);
  std::vector<runtime::Address> inputs, outputs;
  for (const runtime::BufferId id : plan->inputs) {
    KFUSE_ASSIGN_OR_RETURN(char* const data, map_input(binding.layouts[id], random));
    inputs.push_back(reinterpret_cast<runtime::Address>(data));
  }
  for (const runtime::BufferId id : plan->outputs) {
    if (const auto input = std::ranges::find(plan->inputs, id); input != plan->inputs.end()) {
      outputs.push_back(inputs[input - plan->inputs.begin()]);
      continue;
    }
    KFUSE_ASSIGN_OR_RETURN(char* const data, map_zeros(binding.layouts[id].bytes));
    outputs.push_back(reinterpret_cast<runtime::Address>(data));
  }
  KFUSE_ASSIGN_OR_RETURN(char* const workspace, map_zeros(binding.workspace_bytes));
  KFUSE_ASSIGN_OR_RETURN(const auto executable, runtime::open_sim_device()->load(plan));
  return executable->run({.inputs = inputs,
                          .outputs = outputs,
                          .workspace = reinterpret_cast<runtime::Address>(workspace),
                          .simulation = &simulation});
}

Json profile_json(const sim::Profile& profile) {
  Json accesses = Json::array();
  for (const auto& [site, bytes] : profile.accesses) {
    accesses.push_back({{"line", site.line},
                        {"buffer", site.buffer},
                        {"width", site.width},
                        {"writes", site.writes},
                        {"bytes", bytes.all},
                        {"bytes_in_full_sectors", bytes.in_full_sectors}});
  }
  return {{"kernel", profile.kernel},
          {"blocks", profile.shape.grid.x},
          {"threads", profile.shape.block.x},
          {"dynamic_shared_bytes", profile.shape.dynamic_shared_bytes},
          {"sampled_blocks", profile.counters.blocks},
          {"bank_conflicts", profile.counters.bank_conflicts},
          {"warp_executions", profile.warp_executions},
          {"accesses", accesses}};
}

// What memsets and memcpys moved: the bytes that no thread accessed.
uint64_t bulk_bytes(const sim::Counters& counters) {
  uint64_t bytes = 0;
  for (const auto& [name, traffic] : counters.buffers) {
    for (const sim::Transfers& transfers : {traffic.read, traffic.written}) {
      bytes += transfers.bytes;
      for (size_t k = 0; k < transfers.accesses.size(); ++k) bytes -= transfers.accesses[k] << k;
    }
  }
  return bytes;
}

absl::Status sample_plan(const std::filesystem::path& path) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
  KFUSE_ASSIGN_OR_RETURN(const auto plan, runtime::Plan::open(bytes));
  for (const runtime::Kernel& kernel : plan->kernels) {
    for (const auto& [extension, code] :
         {std::pair{".ptx", &kernel.ptx}, {".cubin", &kernel.cubin}}) {
      KFUSE_RETURN_IF_ERROR(
          write_file(file_for_name(path.parent_path(), kernel.name, extension), *code));
    }
  }
  std::vector<sim::Profile> profiles;
  runtime::Simulation simulation{.options = {.seed = 1,
                                             .sample_blocks = kFewestBlocks,
                                             .sample_share = kShareOfBlocks,
                                             .profiles = &profiles}};
  KFUSE_RETURN_IF_ERROR(simulate(plan, simulation));
  Json report = {{"launches", Json::array()}, {"bulk_bytes", bulk_bytes(simulation.counters)}};
  for (const sim::Profile& profile : profiles) report["launches"].push_back(profile_json(profile));
  fmt::print("{}\n", report.dump());
  return absl::OkStatus();
}

}  // namespace
}  // namespace kfuse

int main(int argc, char** argv) try {
  const absl::Status status = argc == 2
                                  ? kfuse::sample_plan(argv[1])
                                  : kfuse::invalid_argument("usage: bench_kernel_counts PLAN");
  if (!status.ok()) fmt::print(stderr, "{}\n", kfuse::message_of(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
