#include "clients/torch/aten.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "clients/torch/symbols.h"

namespace kfuse::torch {
namespace {

Aten loaded_aten;

template <typename Number>
absl::Status read_constant(void* library, const std::string& name, Number& number) {
  Number (*get)() = nullptr;
  KFUSE_RETURN_IF_ERROR(find_symbol(library, "aoti_torch_" + name, get));
  number = get();
  return absl::OkStatus();
}

absl::Status read_constants(void* library, Aten& table) {
  using enum DType;
  constexpr std::pair<DType, const char*> kNames[] = {
      {kBool, "bool"},         {kI8, "int8"},
      {kI16, "int16"},         {kI32, "int32"},
      {kI64, "int64"},         {kU8, "uint8"},
      {kU16, "uint16"},        {kU32, "uint32"},
      {kU64, "uint64"},        {kF16, "float16"},
      {kBF16, "bfloat16"},     {kF32, "float32"},
      {kF64, "float64"},       {kF8E4M3FN, "float8_e4m3fn"},
      {kF8E5M2, "float8_e5m2"}};
  for (const auto& [dtype, name] : kNames) {
    KFUSE_RETURN_IF_ERROR(read_constant(library, std::string("dtype_") + name,
                                        table.dtypes[static_cast<size_t>(dtype)]));
  }
  KFUSE_RETURN_IF_ERROR(read_constant(library, "device_type_cpu", table.cpu));
  KFUSE_RETURN_IF_ERROR(read_constant(library, "device_type_cuda", table.cuda));
  return read_constant(library, "abi_version", table.abi_version);
}

// Calls a function whose last parameter receives its result.
template <typename Result, typename Function, typename... Arguments>
Result result_of(Function function, Arguments... arguments) {
  Result result{};
  function(arguments..., &result);
  return result;
}

template <typename Function, typename... Arguments>
Handle made_by(Function function, Arguments... arguments) {
  return Handle(result_of<TensorObject*>(function, arguments...));
}

size_t rank_of(TensorObject* tensor) {
  return result_of<int64_t>(aten().aoti_torch_get_dim, tensor);
}

}  // namespace

absl::Status load_aten(void* library) {
#define KFUSE_FIND_ATEN_FUNCTION(name, ...) \
  KFUSE_RETURN_IF_ERROR(find_symbol(library, #name, loaded_aten.name));
  KFUSE_ATEN_FUNCTIONS(KFUSE_FIND_ATEN_FUNCTION)
#undef KFUSE_FIND_ATEN_FUNCTION
  return read_constants(library, loaded_aten);
}

const Aten& aten() { return loaded_aten; }

Axes shape_of(TensorObject* tensor) {
  return {result_of<int64_t*>(aten().aoti_torch_get_sizes, tensor), rank_of(tensor)};
}

Axes strides_of(TensorObject* tensor) {
  return {result_of<int64_t*>(aten().aoti_torch_get_strides, tensor), rank_of(tensor)};
}

runtime::Address address_of(TensorObject* tensor) {
  return reinterpret_cast<runtime::Address>(
      result_of<void*>(aten().aoti_torch_get_data_ptr, tensor));
}

runtime::Address storage_address_of(TensorObject* tensor, DType dtype) {
  return address_of(tensor) -
         result_of<int64_t>(aten().aoti_torch_get_storage_offset, tensor) * bytes_of(dtype);
}

bool has_type(TensorObject* tensor, DType dtype, Place place) {
  const Place actual{result_of<int32_t>(aten().aoti_torch_get_device_type, tensor),
                     result_of<int32_t>(aten().aoti_torch_get_device_index, tensor)};
  return actual == place &&
         result_of<int32_t>(aten().aoti_torch_get_dtype, tensor) == aten().number_of(dtype);
}

bool has_layout(TensorObject* tensor, Axes shape, Axes strides) {
  if (!std::ranges::equal(shape_of(tensor), shape)) return false;
  const Axes actual = strides_of(tensor);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && actual[axis] != strides[axis]) return std::ranges::count(shape, 0) > 0;
  }
  return true;
}

Handle adopt(TensorObject* tensor) {
  Handle handle(tensor);
  return result_of<bool>(aten().aoti_torch_is_defined, tensor) ? std::move(handle) : nullptr;
}

Handle another_reference(TensorObject* tensor) {
  return made_by(aten().aoti_torch_new_tensor_handle, tensor);
}

Handle empty(DType dtype, Axes shape, Axes strides, Place place) {
  return made_by(aten().aoti_torch_empty_strided, std::ssize(shape), shape.data(), strides.data(),
                 aten().number_of(dtype), place.type, place.index);
}

Handle reinterpret(TensorObject* tensor, Axes shape, Axes strides, int64_t offset) {
  return made_by(aten().aoti_torch__reinterpret_tensor, tensor, std::ssize(shape), shape.data(),
                 strides.data(), offset);
}

Handle view_as(TensorObject* tensor, DType dtype) {
  Word stack[] = {reinterpret_cast<Word>(another_reference(tensor).release()),
                  static_cast<Word>(aten().number_of(dtype))};
  if (aten().torch_call_dispatcher("aten::view", "dtype", stack, aten().abi_version) != 0) {
    return nullptr;
  }
  return Handle(std::bit_cast<TensorObject*>(stack[0]));
}

Handle at_address(const runtime::TensorView& view, Place place) {
  return made_by(aten().aoti_torch_create_tensor_from_blob, std::bit_cast<void*>(view.address),
                 std::ssize(view.shape), view.shape.data(), view.strides.data(), 0,
                 aten().number_of(view.dtype), place.type, place.index);
}

// PyTorch refuses to write to an axis of stride 0, whose elements are all the same.
bool copy_into(TensorObject* target, TensorObject* source) {
  const Axes shape = shape_of(target);
  const Axes strides = strides_of(target);
  absl::InlinedVector<int64_t, 8> once(shape.begin(), shape.end());
  for (size_t axis = 0; axis < once.size(); ++axis) {
    if (strides[axis] == 0) once[axis] = std::min<int64_t>(once[axis], 1);
  }
  const Handle to = reinterpret(target, once, strides, 0);
  const Handle from = reinterpret(source, once, strides_of(source), 0);
  return to && from && aten().aoti_torch_copy_(to.get(), from.get(), 0) == 0;
}

}  // namespace kfuse::torch
