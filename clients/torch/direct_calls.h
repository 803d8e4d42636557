// The library ops that the dispatcher's C entry cannot carry, and that have C functions of their
// own. That entry takes no Scalar, and converts an op's results by their types in the reverse
// order.
#pragma once

#include <optional>
#include <string_view>

#include "clients/torch/aten.h"

namespace kfuse::torch {

// An op's result. An integer has no tensor.
struct Result {
  Handle tensor;
  std::optional<int64_t> number;
};

struct DirectArguments {
  // As the dispatcher would take them over, without the Scalars, which all have their defaults.
  std::span<const Word> words;
  // The layout that was traced for the first result.
  const runtime::TensorView& first;
  Place place;
};

// Returns false if PyTorch threw.
using DirectCall = bool (*)(const DirectArguments& arguments, std::span<Result> results);

// Call it once. They are dlopen's handles of libtorch_cpu.so and of libtorch_cuda.so, which may be
// null. Any function may be missing.
void load_direct_calls(void* cpu_library, void* cuda_library);

// Returns null if the op has no direct call.
DirectCall find_direct_call(std::string_view op, size_t word_count, Place place);

}  // namespace kfuse::torch
