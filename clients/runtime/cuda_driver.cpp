#include "clients/runtime/cuda_driver.h"

#include <dlfcn.h>

#include "support/status.h"

namespace kfuse::runtime {
namespace {

template <typename Function>
absl::Status find_entry_point(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function != nullptr) return absl::OkStatus();
  return unavailable("the NVIDIA driver is too old: it has no {}", name);
}

absl::StatusOr<CudaDriver> load_cuda_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return unavailable("cannot load the NVIDIA driver: {}", dlerror());
  CudaDriver driver;
#define KFUSE_QUOTED(function) #function
#define KFUSE_FIND_CUDA_FUNCTION(function) \
  KFUSE_RETURN_IF_ERROR(find_entry_point(library, KFUSE_QUOTED(function), driver.function));
  KFUSE_CUDA_FUNCTIONS(KFUSE_FIND_CUDA_FUNCTION)
#undef KFUSE_FIND_CUDA_FUNCTION
#undef KFUSE_QUOTED
  KFUSE_RETURN_IF_ERROR(find_entry_point(library, "cuEventElapsedTime", driver.elapsed_time));
  find_entry_point(library, "cuFuncLoad", driver.load_function).IgnoreError();
  find_entry_point(library, "cuOccupancyMaxPotentialClusterSize", driver.max_cluster_size)
      .IgnoreError();
  return driver;
}

}  // namespace

absl::StatusOr<const CudaDriver*> CudaDriver::get() {
  // The table is never destroyed: executables may be, later in the process's exit.
  static const auto& driver = *new absl::StatusOr<CudaDriver>(load_cuda_driver());
  KFUSE_RETURN_IF_ERROR(driver.status());
  const absl::Status status = KFUSE_CUDA_CALL(*driver, cuInit, 0);
  if (!status.ok()) return unavailable("cannot use a GPU: {}", message_of(status));
  return &*driver;
}

absl::Status CudaDriver::failure(CUresult result, std::string_view function) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return internal_error("{} failed with error {}", function, static_cast<int>(result));
  }
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          fmt::format("{} failed with {}: {}", function, name, meaning)};
}

}  // namespace kfuse::runtime
