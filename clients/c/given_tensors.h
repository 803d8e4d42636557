// Reads the tensors that a caller of the C API gave for a plan's inputs or outputs.
#pragma once

#include <span>
#include <vector>

#include "clients/c/handles.h"

namespace kfuse::c_api {

// Borrows the caller's shapes and strides.
struct GivenTensors {
  std::vector<runtime::TensorView> views;
  std::vector<runtime::Address> addresses;
  // For the views of tensors that came without strides.
  std::vector<std::vector<int64_t>> strides;

  absl::Status add(const kfuse_tensor& tensor);
};

// One for each of `ids`. `nouns` is what errors call them.
absl::StatusOr<GivenTensors> read_tensors(const runtime::Plan& plan,
                                          std::span<const runtime::BufferId> ids, const char* nouns,
                                          const kfuse_tensor* tensors, size_t count);

}  // namespace kfuse::c_api
