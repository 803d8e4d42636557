#include "clients/runtime/cuda_limits.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "support/status.h"

namespace kfuse::runtime {
namespace {

constexpr int kFirstArchWithClusters = 90;

// No attribute gives the largest cluster: the driver tells it only of a kernel.
constexpr const char* kProbePtx = R"(.version 7.8
.target sm_90
.address_size 64
.visible .entry probe()
{
  ret;
}
)";

// The block is as large as one can be, so the answer holds for every kernel. A MIG slice may have
// too few multiprocessors side by side for the portable size, 8.
absl::Status probe_clusters(const CudaDriver& driver, CUmodule module, GpuLimits& limits) {
  CUfunction probe = nullptr;
  KFUSE_RETURN_IF_ERROR(KFUSE_CUDA_CALL(driver, cuModuleGetFunction, &probe, module, "probe"));
  KFUSE_RETURN_IF_ERROR(KFUSE_CUDA_CALL(driver, cuFuncSetAttribute, probe,
                                        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        static_cast<int>(limits.shared_bytes_per_block)));
  const CUlaunchConfig launch{.gridDimX = 8,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = 1024,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = limits.shared_bytes_per_block};
  int blocks = 0;
  KFUSE_RETURN_IF_ERROR(driver.check(driver.max_cluster_size(&blocks, probe, &launch),
                                     "cuOccupancyMaxPotentialClusterSize"));
  limits.max_cluster_blocks = std::max(blocks, 0);
  return absl::OkStatus();
}

// Fills `limits` as far as the driver answers about the current context's GPU.
absl::Status ask_limits(const CudaDriver& driver, int arch, GpuLimits& limits) {
  CUdevice device = 0;
  KFUSE_RETURN_IF_ERROR(KFUSE_CUDA_CALL(driver, cuCtxGetDevice, &device));
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    const bool is_known = driver.cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS;
    return static_cast<uint32_t>(is_known ? std::max(value, 0) : 0);
  };
  limits.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  limits.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  limits.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  if (arch < kFirstArchWithClusters || driver.max_cluster_size == nullptr) return absl::OkStatus();

  CUmodule module = nullptr;
  KFUSE_RETURN_IF_ERROR(KFUSE_CUDA_CALL(driver, cuModuleLoadData, &module, kProbePtx));
  absl::Status status = probe_clusters(driver, module, limits);
  status.Update(KFUSE_CUDA_CALL(driver, cuModuleUnload, module));
  return status;
}

}  // namespace

GpuLimits limits_of(const CudaContext& context, int arch) {
  // These are never destroyed. A context's id, unlike its address, is never used again.
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<uint64_t, GpuLimits>;
  GpuLimits limits;
  const auto ask_once = [&] {
    unsigned long long id = 0;
    KFUSE_RETURN_IF_ERROR(KFUSE_CUDA_CALL(context.driver(), cuCtxGetId, nullptr, &id));
    const std::lock_guard lock(mutex);
    const auto [entry, is_new] = known.try_emplace(id);
    if (is_new) ask_limits(context.driver(), arch, entry->second).IgnoreError();
    limits = entry->second;
    return absl::OkStatus();
  };
  context.enter_outside_capture(ask_once).IgnoreError();
  return limits;
}

}  // namespace kfuse::runtime
