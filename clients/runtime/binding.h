// Gives a plan's symbols their values, and checks its guards.
//
// A guard that fails is FAILED_PRECONDITION, and nothing else in the runtime is: it tells the
// caller to compile a more general plan. These functions keep no state.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "clients/runtime/layout.h"
#include "clients/runtime/plan.h"

namespace kfuse::runtime {

// Checks each symbol against its range and fills `sizes`, which has a place for each of the plan's.
// Allocates nothing.
absl::Status evaluate_sizes(const Plan& plan, std::span<const int64_t> symbols,
                            std::span<int64_t> sizes);

// Reads each symbol from an input that has it as a size or a stride. Fails if there is none, unless
// the symbol's range holds one value.
absl::StatusOr<std::vector<int64_t>> deduce_symbols(const Plan& plan,
                                                    std::span<const TensorView> inputs);

// All of a plan that depends on its symbols.
struct Binding {
  std::vector<int64_t> symbols;
  std::vector<int64_t> sizes;
  // By BufferId: output i must have the layout `layouts[plan.outputs[i]]`.
  std::vector<TensorLayout> layouts;
  int64_t workspace_bytes = 0;
};

// Also proves that each buffer lies within its storage, and that each memset, memcpy and external
// operand lies within its buffer.
absl::StatusOr<Binding> bind_symbols(const Plan& plan, std::span<const int64_t> symbols);

// Checks the dtypes, shapes and strides of the tensors given for `plan.inputs` or `plan.outputs`.
// Those given for EXTERNAL outputs are ignored. Addresses are checked when the plan runs.
absl::Status check_inputs(const Plan& plan, const Binding& binding,
                          std::span<const TensorView> inputs);
absl::Status check_outputs(const Plan& plan, const Binding& binding,
                           std::span<const TensorView> outputs);

// Binds `symbols`, or with none those that it deduces, and checks the inputs against the result.
absl::StatusOr<Binding> bind_inputs(const Plan& plan, std::span<const TensorView> inputs,
                                    std::span<const int64_t> symbols = {});

// The layout of a buffer or a window, given the value of each size.
absl::StatusOr<TensorLayout> evaluate_layout(DType dtype, std::span<const SizeId> shape,
                                             std::span<const SizeId> strides,
                                             std::span<const int64_t> sizes);

}  // namespace kfuse::runtime
