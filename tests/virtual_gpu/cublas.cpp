// cuBLAS: handles, and one product. It shares no code with the runtime's product for `sim`.
#include <cstring>

#include "support/scalar.h"
#include "support/status.h"
#include "tests/virtual_gpu/model.h"

namespace kfuse::cublas {
namespace {

using virtual_gpu::Driver;

// The body of an entry point. A failure that virtual_gpu::fail() asks for is kExecutionFailed.
Status serve_cublas(std::string_view function, const std::function<Status(Driver&)>& body) {
  Status status = Status::kExecutionFailed;
  virtual_gpu::serve(function, virtual_gpu::Needs::kContext, [&](Driver& driver) {
    status = body(driver);
    return CUDA_SUCCESS;
  });
  return status;
}

// A handle is tied to the context that was current when it was made.
Status serve_handle(std::string_view function, Handle handle,
                    const std::function<Status(Driver&)>& body) {
  if (virtual_gpu::is_null()) return Status::kSuccess;
  return serve_cublas(function, [&](Driver& driver) {
    const bool is_usable =
        virtual_gpu::holds(driver.cublas_handles, handle) && handle->context == driver.current();
    return is_usable ? body(driver) : Status::kNotInitialized;
  });
}

DType dtype_of(DataType type) {
  switch (type) {
    case DataType::kF16: return DType::kF16;
    case DataType::kBF16: return DType::kBF16;
    case DataType::kF32: return DType::kF32;
    case DataType::kF64: return DType::kF64;
  }
  return DType::kOpaque;
}

// A stack of column-major matrices, which have `rows` and `columns` once `op` is applied.
struct Matrices {
  CUdeviceptr start;
  DType dtype;
  Operation op;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t stride;

  bool is_valid() const {
    return (op == Operation::kAsIs || op == Operation::kTranspose) && rows >= 0 && columns >= 0 &&
           leading >= std::max<int64_t>(1, op == Operation::kAsIs ? rows : columns) &&
           start % bytes_of(dtype) == 0;
  }

  CUdeviceptr address(int64_t batch, int64_t row, int64_t column) const {
    if (op == Operation::kTranspose) std::swap(row, column);
    return start + (batch * stride + column * leading + row) * bytes_of(dtype);
  }

  absl::StatusOr<double> load(const sim::Memory& memory, int64_t batch, int64_t row,
                              int64_t column) const {
    KFUSE_ASSIGN_OR_RETURN(const auto bytes,
                           memory.read(address(batch, row, column), bytes_of(dtype)));
    uint64_t bits = 0;
    std::memcpy(&bits, bytes.data(), bytes.size());
    return Scalar::from_bits(dtype, bits).real();
  }
};

bool supports(DType a, DType b, DType c, ComputeType compute) {
  if (a != b || a == DType::kOpaque) return false;
  if (compute == ComputeType::kF64) return a == DType::kF64 && c == a;
  if (compute == ComputeType::kF32FastTf32) return a == DType::kF32 && c == a;
  return compute == ComputeType::kF32 && a != DType::kF64 && (c == a || c == DType::kF32);
}

struct Product {
  Matrices a;
  Matrices b;
  Matrices c;
  int64_t batches;
  double alpha;
  double beta;
  Context handle;

  absl::Status perform(sim::Memory& memory) const {
    // The workspace is cuBLAS's to spoil.
    KFUSE_ASSIGN_OR_RETURN(const auto workspace,
                           memory.write(handle.workspace, handle.workspace_bytes));
    std::memset(workspace.data(), 0xff, workspace.size());
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t element = 0; element < c.rows * c.columns; ++element) {
        KFUSE_RETURN_IF_ERROR(compute(memory, batch, element % c.rows, element / c.rows));
      }
    }
    return absl::OkStatus();
  }

  absl::Status compute(sim::Memory& memory, int64_t batch, int64_t row, int64_t column) const {
    double sum = 0;
    for (int64_t k = 0; k < a.columns; ++k) {
      KFUSE_ASSIGN_OR_RETURN(const double x, a.load(memory, batch, row, k));
      KFUSE_ASSIGN_OR_RETURN(const double y, b.load(memory, batch, k, column));
      sum += alpha * x * y;
    }
    if (beta != 0) {
      KFUSE_ASSIGN_OR_RETURN(const double old, c.load(memory, batch, row, column));
      sum += beta * old;
    }
    KFUSE_ASSIGN_OR_RETURN(const auto bytes,
                           memory.write(c.address(batch, row, column), bytes_of(c.dtype)));
    const uint64_t bits = Scalar::from_real(c.dtype, sum).bits();
    std::memcpy(bytes.data(), &bits, bytes.size());
    return absl::OkStatus();
  }
};

}  // namespace

const char* cublasGetStatusName(Status status) {
  switch (status) {
    case Status::kSuccess: return "CUBLAS_STATUS_SUCCESS";
    case Status::kNotInitialized: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case Status::kAllocFailed: return "CUBLAS_STATUS_ALLOC_FAILED";
    case Status::kInvalidValue: return "CUBLAS_STATUS_INVALID_VALUE";
    case Status::kArchMismatch: return "CUBLAS_STATUS_ARCH_MISMATCH";
    case Status::kExecutionFailed: return "CUBLAS_STATUS_EXECUTION_FAILED";
    case Status::kNotSupported: return "CUBLAS_STATUS_NOT_SUPPORTED";
  }
  return "";
}

Status cublasCreate_v2(Handle* handle) {
  return serve_cublas(__func__, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(handle != nullptr, Status::kInvalidValue);
    KFUSE_DRIVER_REQUIRE(driver.admit_unsafe_call() == CUDA_SUCCESS, Status::kNotInitialized);
    driver.cublas_handles.push_back({driver.current()});
    *handle = &driver.cublas_handles.back();
    ++driver.statistics.cublas_handles;
    return Status::kSuccess;
  });
}

Status cublasSetMathMode(Handle handle, Math mode) {
  return serve_handle(__func__, handle, [&](Driver&) {
    handle->reduces_in_16_bits = mode == Math::kDefault;
    const bool is_known =
        mode == Math::kDefault || mode == Math::kDisallowReducedPrecisionReduction;
    return is_known ? Status::kSuccess : Status::kInvalidValue;
  });
}

Status cublasSetStream_v2(Handle handle, CUstream stream) {
  return serve_handle(__func__, handle, [&](Driver&) {
    handle->stream = stream;
    handle->workspace = 0;
    return Status::kSuccess;
  });
}

Status cublasSetWorkspace_v2(Handle handle, CUdeviceptr workspace, size_t bytes) {
  return serve_handle(__func__, handle, [&](Driver&) {
    KFUSE_DRIVER_REQUIRE(workspace % kWorkspaceAlignment == 0, Status::kInvalidValue);
    handle->workspace = workspace;
    handle->workspace_bytes = bytes;
    return Status::kSuccess;
  });
}

Status cublasGemmStridedBatchedEx_64(Handle handle, Operation a_op, Operation b_op, int64_t m,
                                     int64_t n, int64_t k, const void* alpha, CUdeviceptr a,
                                     DataType a_type, int64_t a_leading, long long a_stride,
                                     CUdeviceptr b, DataType b_type, int64_t b_leading,
                                     long long b_stride, const void* beta, CUdeviceptr c,
                                     DataType c_type, int64_t c_leading, long long c_stride,
                                     int64_t batches, ComputeType compute, Algorithm algorithm) {
  if (virtual_gpu::launches_nothing()) return Status::kSuccess;
  return serve_handle(__func__, handle, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(supports(dtype_of(a_type), dtype_of(b_type), dtype_of(c_type), compute) &&
                             algorithm == Algorithm::kDefault,
                         Status::kNotSupported);
    KFUSE_DRIVER_REQUIRE(a_type != DataType::kBF16 || driver.current()->arch >= 80,
                         Status::kArchMismatch);
    KFUSE_DRIVER_REQUIRE(alpha != nullptr && beta != nullptr, Status::kInvalidValue);
    const auto number = [&](const void* pointer) -> double {
      if (compute == ComputeType::kF64) return *static_cast<const double*>(pointer);
      return *static_cast<const float*>(pointer);
    };
    const Product product{{a, dtype_of(a_type), a_op, m, k, a_leading, a_stride},
                          {b, dtype_of(b_type), b_op, k, n, b_leading, b_stride},
                          {c, dtype_of(c_type), Operation::kAsIs, m, n, c_leading, c_stride},
                          batches,
                          number(alpha),
                          number(beta),
                          *handle};
    const bool results_overlap = batches > 1 && c_stride < c_leading * n;
    KFUSE_DRIVER_REQUIRE(product.a.is_valid() && product.b.is_valid() && product.c.is_valid() &&
                             batches >= 0 && !results_overlap,
                         Status::kInvalidValue);
    // Real cuBLAS would allocate from its own pool, which a capture records.
    KFUSE_DRIVER_REQUIRE(handle->workspace != 0, Status::kAllocFailed);
    const auto work = [product, &driver] { return product.perform(driver.memory); };
    KFUSE_DRIVER_REQUIRE(driver.enqueue(handle->stream, work) == CUDA_SUCCESS,
                         Status::kExecutionFailed);
    driver.statistics.products.push_back({batches, compute, handle->reduces_in_16_bits});
    return Status::kSuccess;
  });
}

}  // namespace kfuse::cublas
