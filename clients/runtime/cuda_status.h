// The status word of a plan on `cuda`, where kernels note a bad index.
//
// It lies in host memory that is mapped into the GPU's address space, so the host reads it with no
// call to the driver: nothing waits, and nothing is added to a graph that is being captured.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "clients/runtime/cuda_driver.h"

namespace kfuse::runtime {

class CudaStatusWord {
 public:
  static absl::StatusOr<std::unique_ptr<CudaStatusWord>> allocate(CudaContext context);

  CudaStatusWord(CudaContext context, uint32_t* word) : context_(context), word_(word) {}
  CudaStatusWord(const CudaStatusWord&) = delete;
  CudaStatusWord& operator=(const CudaStatusWord&) = delete;
  ~CudaStatusWord();

  // The word's address, as kernels see it.
  CUdeviceptr address() const { return address_; }

  // Whether a kernel has set the word since the last call. Any thread may ask.
  bool take();

 private:
  CudaContext context_;
  uint32_t* word_;
  CUdeviceptr address_ = 0;
};

}  // namespace kfuse::runtime
