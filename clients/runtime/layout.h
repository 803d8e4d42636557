// Strided tensors, and copies between them and row-major ones.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/tensor.h"

namespace kfuse::runtime {

// An address on a device. On `sim` it is a host address.
using Address = uint64_t;

// Borrows its shape and its strides, which are in elements.
struct TensorView {
  DType dtype = DType::kF32;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;
  Address address = 0;
};

struct TensorLayout {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  // The bytes from the first element to the end of the last.
  int64_t bytes = 0;

  // Fails if a size or a stride is negative, or if `bytes` would not fit 64 bits.
  static absl::StatusOr<TensorLayout> of(DType dtype, std::vector<int64_t> shape,
                                         std::vector<int64_t> strides);

  TensorView at(Address address) const { return {dtype, shape, strides, address}; }
};

std::vector<int64_t> row_major_strides(std::span<const int64_t> shape);

// Visits the offset in bytes of each element, in row-major order.
void for_each_offset(const TensorLayout& layout, const std::function<void(int64_t)>& visit);

// The memory that holds `tensor` in `layout`, which has its dtype and shape. Gaps are zero. Of
// elements that share an address, the last wins.
std::string scatter(const Tensor& tensor, const TensorLayout& layout);

// The row-major tensor that `memory`, of `layout.bytes` bytes, holds.
Tensor gather(std::string_view memory, const TensorLayout& layout);

// The bytes at an address in host memory.
std::string_view host_bytes(Address address, int64_t bytes);

// A row-major copy of a tensor in host memory. Fails as TensorLayout::of does.
absl::StatusOr<Tensor> copy_from_host(const TensorView& view);

// Views of row-major tensors, which it borrows.
class HostViews {
 public:
  explicit HostViews(std::span<const Tensor> tensors);
  HostViews(const HostViews&) = delete;

  std::span<const TensorView> views() const { return views_; }

 private:
  std::vector<std::vector<int64_t>> strides_;
  std::vector<TensorView> views_;
};

}  // namespace kfuse::runtime
