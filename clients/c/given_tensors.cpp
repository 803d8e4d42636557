#include "clients/c/given_tensors.h"

namespace kfuse::c_api {

absl::Status GivenTensors::add(const kfuse_tensor& tensor) {
  const std::optional<DType> dtype = dtype_from_number(tensor.dtype);
  if (!dtype) return invalid_argument("there is no dtype {}", tensor.dtype);
  if (tensor.rank < 0) return invalid_argument("its rank is {}", tensor.rank);
  const size_t rank = tensor.rank;
  KFUSE_RETURN_IF_ERROR(require({{"shape", tensor.shape, rank}}));
  const std::span shape(tensor.shape, rank);
  const int64_t* first_stride =
      tensor.strides != nullptr ? tensor.strides
                                : strides.emplace_back(runtime::row_major_strides(shape)).data();
  addresses.push_back(reinterpret_cast<runtime::Address>(tensor.address));
  views.push_back({*dtype, shape, {first_stride, rank}, addresses.back()});
  return absl::OkStatus();
}

absl::StatusOr<GivenTensors> read_tensors(const runtime::Plan& plan,
                                          std::span<const runtime::BufferId> ids, const char* nouns,
                                          const kfuse_tensor* tensors, size_t count) {
  if (count != ids.size()) {
    return invalid_argument("the plan has {} {}, and was given {}", ids.size(), nouns, count);
  }
  KFUSE_RETURN_IF_ERROR(require({{nouns, tensors, count}}));
  GivenTensors given;
  for (size_t i = 0; i < count; ++i) {
    const bool is_ignored = plan.buffers[ids[i]].storage == runtime::Storage::kExternal;
    const absl::Status status =
        given.add(is_ignored ? kfuse_tensor{.dtype = KFUSE_OPAQUE} : tensors[i]);
    if (!status.ok()) return with_context(status, describe_buffer(plan, ids[i]));
  }
  return given;
}

}  // namespace kfuse::c_api
