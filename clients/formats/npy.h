// NumPy's .npy format.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "support/tensor.h"

namespace kfuse::formats {

// Reads versions 1 to 3, in either byte order and in C or Fortran order. Never allocates much more
// than the size of `bytes`.
absl::StatusOr<Tensor> parse_npy(std::string_view bytes);

// Whether the dtype is a float that NumPy lacks.
constexpr bool travels_as_float32(DType dtype) {
  return dtype == DType::kBF16 || is_8_bit_float(dtype);
}

// The dtype is not opaque.
std::string format_npy(const Tensor& tensor);

}  // namespace kfuse::formats
