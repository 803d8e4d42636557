#include "clients/runtime/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "support/status.h"

namespace kfuse::runtime {
namespace {

bool has_no_elements(std::span<const int64_t> shape) {
  return std::ranges::find(shape, 0) != shape.end();
}

}  // namespace

absl::StatusOr<TensorLayout> TensorLayout::of(DType dtype, std::vector<int64_t> shape,
                                              std::vector<int64_t> strides) {
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (std::ranges::any_of(shape, is_negative) || std::ranges::any_of(strides, is_negative)) {
    return invalid_argument("shape {} with strides {} has a negative term", shape, strides);
  }
  int64_t bytes = has_no_elements(shape) ? 0 : bytes_of(dtype);
  for (size_t axis = 0; axis < shape.size() && bytes != 0; ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) ||
        __builtin_mul_overflow(reach, bytes_of(dtype), &reach) ||
        __builtin_add_overflow(bytes, reach, &bytes)) {
      return out_of_range("shape {} with strides {} does not fit 64 bits", shape, strides);
    }
  }
  return TensorLayout{dtype, std::move(shape), std::move(strides), bytes};
}

std::vector<int64_t> row_major_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;  // Unsigned, because the shape has not been checked.
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

void for_each_offset(const TensorLayout& layout, const std::function<void(int64_t)>& visit) {
  if (has_no_elements(layout.shape)) return;
  std::vector<int64_t> index(layout.shape.size());
  int64_t element = 0;
  while (true) {
    visit(element * bytes_of(layout.dtype));
    size_t axis = index.size();
    for (; axis > 0 && index[axis - 1] + 1 == layout.shape[axis - 1]; --axis) {
      element -= std::exchange(index[axis - 1], 0) * layout.strides[axis - 1];
    }
    if (axis == 0) return;
    ++index[axis - 1];
    element += layout.strides[axis - 1];
  }
}

std::string scatter(const Tensor& tensor, const TensorLayout& layout) {
  std::string memory(layout.bytes, '\0');
  const size_t width = bytes_of(layout.dtype);
  const char* source = tensor.bytes.data();
  for_each_offset(layout, [&](int64_t offset) {
    std::memcpy(memory.data() + offset, source, width);
    source += width;
  });
  return memory;
}

Tensor gather(std::string_view memory, const TensorLayout& layout) {
  Tensor tensor = Tensor::zeros(layout.dtype, layout.shape);
  const size_t width = bytes_of(layout.dtype);
  char* destination = tensor.bytes.data();
  for_each_offset(layout, [&](int64_t offset) {
    std::memcpy(destination, memory.data() + offset, width);
    destination += width;
  });
  return tensor;
}

std::string_view host_bytes(Address address, int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<const char*>(address), static_cast<size_t>(bytes)};
}

absl::StatusOr<Tensor> copy_from_host(const TensorView& view) {
  KFUSE_ASSIGN_OR_RETURN(const TensorLayout layout,
                         TensorLayout::of(view.dtype, {view.shape.begin(), view.shape.end()},
                                          {view.strides.begin(), view.strides.end()}));
  return gather(host_bytes(view.address, layout.bytes), layout);
}

HostViews::HostViews(std::span<const Tensor> tensors) {
  views_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    views_.push_back({tensor.dtype, tensor.shape,
                      strides_.emplace_back(row_major_strides(tensor.shape)),
                      reinterpret_cast<Address>(tensor.bytes.data())});
  }
}

}  // namespace kfuse::runtime
