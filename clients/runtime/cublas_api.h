// The part of cuBLAS's C interface that kfuse calls, as cuBLAS 12 and 13 define it. It is declared
// here so that building kfuse needs no cuBLAS.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace kfuse::cublas {

struct Context;
using Handle = Context*;

enum class Status : int {
  kSuccess = 0,
  kNotInitialized = 1,
  kAllocFailed = 3,
  kInvalidValue = 7,
  kArchMismatch = 8,
  kExecutionFailed = 13,
  kNotSupported = 15
};
enum class Operation : int { kAsIs = 0, kTranspose = 1 };
enum class DataType : int { kF32 = 0, kF64 = 1, kF16 = 2, kBF16 = 14 };
enum class ComputeType : int { kF32 = 68, kF64 = 70, kF32FastTf32 = 77 };
enum class Math : int { kDefault = 0, kDisallowReducedPrecisionReduction = 16 };
enum class Algorithm : int { kDefault = -1 };

inline constexpr size_t kWorkspaceAlignment = 256;

// NOLINTBEGIN(readability-identifier-naming): NVIDIA names these.
extern "C" {

const char* cublasGetStatusName(Status status);
Status cublasCreate_v2(Handle* handle);
Status cublasSetMathMode(Handle handle, Math mode);
// Setting the stream also takes back the workspace.
Status cublasSetStream_v2(Handle handle, CUstream stream);
Status cublasSetWorkspace_v2(Handle handle, CUdeviceptr workspace, size_t bytes);
// c = alpha * op(a) * op(b) + beta * c, over column-major matrices.
Status cublasGemmStridedBatchedEx_64(Handle handle, Operation a_op, Operation b_op, int64_t m,
                                     int64_t n, int64_t k, const void* alpha, CUdeviceptr a,
                                     DataType a_type, int64_t a_leading, long long a_stride,
                                     CUdeviceptr b, DataType b_type, int64_t b_leading,
                                     long long b_stride, const void* beta, CUdeviceptr c,
                                     DataType c_type, int64_t c_leading, long long c_stride,
                                     int64_t batches, ComputeType compute, Algorithm algorithm);

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace kfuse::cublas
