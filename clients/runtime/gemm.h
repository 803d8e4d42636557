// A plan's matrix product at the sizes of one run, as BLAS takes it.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <span>

#include "clients/runtime/plan.h"

namespace kfuse::runtime {

// result[b] = left[b] x right[b], where the result is row-major.
struct Gemm {
  // A stack of matrices in a buffer. All counts are of elements.
  struct Operand {
    BufferId buffer = 0;
    int64_t offset = 0;
    int64_t batch_stride = 0;
    // The stride between rows, or between columns if the operand is transposed.
    int64_t leading = 0;
    bool is_transposed = false;

    int64_t position(int64_t batch, int64_t row, int64_t column) const {
      const int64_t within = is_transposed ? row + column * leading : row * leading + column;
      return offset + batch * batch_stride + within;
    }
  };

  int64_t batches = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Operand left;
  Operand right;
  DType operand_dtype = DType::kF32;
  DType result_dtype = DType::kF32;
  bool allows_tf32 = false;

  int64_t result_bytes() const { return batches * rows * columns * bytes_of(result_dtype); }
};

// Fails if the operands do not fit each other, or lie neither by rows nor by columns. Batches that
// share their right operand become one tall product where the left's strides allow.
absl::StatusOr<Gemm> bind_product(const Plan& plan, const MatrixProduct& product,
                                  std::span<const int64_t> sizes);

// What `sim` does in place of cuBLAS. Each span is a whole buffer. It rounds to TF32 whenever that
// is allowed, so that a test sees the loss.
void multiply_on_host(const Gemm& gemm, std::span<const std::byte> left,
                      std::span<const std::byte> right, std::span<std::byte> result);

}  // namespace kfuse::runtime
