// PyTorch's tensors and ops, through the C interface whose ABI it keeps. The declarations follow
// torch/csrc/inductor/aoti_torch/c/shim.h and torch/csrc/stable/c/shim.h. They are found at run
// time, so one build serves every release.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>

#include "clients/runtime/layout.h"

namespace kfuse::torch {

struct TensorObject;
struct ListObject;
// A StableIValue: the bits of a number or of a handle.
using Word = uint64_t;

// Each returns 0, or else logs the exception that it caught.
#define KFUSE_ATEN_FUNCTIONS(X)                                                                   \
  X(aoti_torch__reinterpret_tensor, TensorObject*, int64_t, const int64_t*, const int64_t*,       \
    int64_t, TensorObject**)                                                                      \
  X(aoti_torch_copy_, TensorObject*, TensorObject*, int32_t)                                      \
  X(aoti_torch_create_tensor_from_blob, void*, int64_t, const int64_t*, const int64_t*, int64_t,  \
    int32_t, int32_t, int32_t, TensorObject**)                                                    \
  X(aoti_torch_delete_tensor_object, TensorObject*)                                               \
  X(aoti_torch_empty_strided, int64_t, const int64_t*, const int64_t*, int32_t, int32_t, int32_t, \
    TensorObject**)                                                                               \
  X(aoti_torch_get_data_ptr, TensorObject*, void**)                                               \
  X(aoti_torch_get_device_index, TensorObject*, int32_t*)                                         \
  X(aoti_torch_get_device_type, TensorObject*, int32_t*)                                          \
  X(aoti_torch_get_dim, TensorObject*, int64_t*)                                                  \
  X(aoti_torch_get_dtype, TensorObject*, int32_t*)                                                \
  X(aoti_torch_get_sizes, TensorObject*, int64_t**)                                               \
  X(aoti_torch_get_storage_offset, TensorObject*, int64_t*)                                       \
  X(aoti_torch_get_strides, TensorObject*, int64_t**)                                             \
  X(aoti_torch_is_defined, TensorObject*, bool*)                                                  \
  X(aoti_torch_new_tensor_handle, TensorObject*, TensorObject**)                                  \
  X(aoti_torch_new_uninitialized_tensor, TensorObject**)                                          \
  X(torch_call_dispatcher, const char*, const char*, Word*, uint64_t)                             \
  X(torch_list_push_back, ListObject*, Word)                                                      \
  X(torch_new_list_reserve_size, size_t, ListObject**)

struct Aten {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define KFUSE_DECLARE_ATEN_FUNCTION(name, ...) int32_t (*name)(__VA_ARGS__) = nullptr;
  // NOLINTNEXTLINE(bugprone-reserved-identifier): the names are PyTorch's.
  KFUSE_ATEN_FUNCTIONS(KFUSE_DECLARE_ATEN_FUNCTION)
#undef KFUSE_DECLARE_ATEN_FUNCTION
  uint64_t abi_version = 0;
  // PyTorch's numbers: for each DType, and for the two kinds of device.
  std::array<int32_t, static_cast<size_t>(DType::kF8E5M2) + 1> dtypes{};
  int32_t cpu = 0;
  int32_t cuda = 0;

  int32_t number_of(DType dtype) const { return dtypes[static_cast<size_t>(dtype)]; }
};

// Call it once, before all else here. `library` is dlopen's handle of libtorch_cpu.so. It fails
// with UNIMPLEMENTED if a function is missing.
absl::Status load_aten(void* library);
const Aten& aten();

struct TensorDeleter {
  void operator()(TensorObject* tensor) const { aten().aoti_torch_delete_tensor_object(tensor); }
};
// One reference to a tensor. Null stands for an undefined one, and for a failure to make one.
using Handle = std::unique_ptr<TensorObject, TensorDeleter>;

struct Place {
  int32_t type = 0;
  int32_t index = -1;
  bool operator==(const Place&) const = default;
};

using Axes = std::span<const int64_t>;

// These take a dense tensor that is defined.
Axes shape_of(TensorObject* tensor);
Axes strides_of(TensorObject* tensor);
runtime::Address address_of(TensorObject* tensor);
runtime::Address storage_address_of(TensorObject* tensor, DType dtype);
bool has_type(TensorObject* tensor, DType dtype, Place place);

// Whether the tensor has this shape, and each element where these strides put it.
bool has_layout(TensorObject* tensor, Axes shape, Axes strides);

// Takes over a reference that PyTorch gave.
Handle adopt(TensorObject* tensor);
Handle another_reference(TensorObject* tensor);
// A tensor from PyTorch's allocator, for the current stream.
Handle empty(DType dtype, Axes shape, Axes strides, Place place);
// A view that autograd does not see. `offset` counts elements from the tensor's first.
Handle reinterpret(TensorObject* tensor, Axes shape, Axes strides, int64_t offset);
Handle view_as(TensorObject* tensor, DType dtype);
// A tensor on memory that PyTorch does not own.
Handle at_address(const runtime::TensorView& view, Place place);
// The two have the same shape, and `target` may be broadcast.
bool copy_into(TensorObject* target, TensorObject* source);

}  // namespace kfuse::torch
