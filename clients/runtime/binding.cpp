#include "clients/runtime/binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "support/status.h"

namespace kfuse::runtime {
namespace {

// Returns nothing if the result does not fit 64 bits.
std::optional<int64_t> combine(Size::Op op, int64_t left, int64_t right) {
  int64_t result = 0;
  switch (op) {
    case Size::Op::kAdd:
      if (__builtin_add_overflow(left, right, &result)) return std::nullopt;
      return result;
    case Size::Op::kMultiply:
      if (__builtin_mul_overflow(left, right, &result)) return std::nullopt;
      return result;
    case Size::Op::kFloorDivide:
      if (right == 0) return 0;
      if (right == -1 && left == INT64_MIN) return std::nullopt;
      return left / right - int{left % right != 0 && (left < 0) != (right < 0)};
    case Size::Op::kModulo:
      if (right == 0 || right == -1) return 0;
      result = left % right;
      return result != 0 && (result < 0) != (right < 0) ? result + right : result;
    case Size::Op::kMin: return std::min(left, right);
    default: return std::max(left, right);
  }
}

// Checks that `bytes` bytes from byte `offset` lie within the first `limit`.
absl::Status check_range(int64_t offset, int64_t bytes, int64_t limit) {
  if (bytes == 0 || (offset >= 0 && bytes > 0 && offset <= limit && bytes <= limit - offset)) {
    return absl::OkStatus();
  }
  return invalid_argument("{} bytes at offset {} do not lie within {}", bytes, offset, limit);
}

absl::StatusOr<int64_t> scale(int64_t count, int64_t width) {
  if (const std::optional<int64_t> bytes = combine(Size::Op::kMultiply, count, width))
    return *bytes;
  return out_of_range("{} elements of {} bytes do not fit 64 bits", count, width);
}

absl::StatusOr<TensorLayout> place_buffer(const Plan& plan, const Buffer& buffer,
                                          const Binding& binding) {
  KFUSE_ASSIGN_OR_RETURN(TensorLayout layout, evaluate_layout(buffer.dtype, buffer.shape,
                                                              buffer.strides, binding.sizes));
  if (buffer.storage == Storage::kConstant) {
    KFUSE_RETURN_IF_ERROR(check_range(0, layout.bytes, std::ssize(buffer.data)));
  } else if (buffer.storage == Storage::kWorkspace) {
    const int64_t offset = binding.sizes[buffer.workspace_offset];
    const int64_t lasting =
        std::min(binding.sizes[plan.lasting_workspace_bytes], binding.workspace_bytes);
    KFUSE_RETURN_IF_ERROR(
        check_range(offset, layout.bytes, buffer.is_acquired ? binding.workspace_bytes : lasting));
    if (offset % buffer.alignment != 0) {
      return invalid_argument("its offset, {}, is not a multiple of {}", offset, buffer.alignment);
    }
  }
  return layout;
}

// Where a kernel reads and writes is known only to the kernel.
absl::Status check_bounds(const Launch& /*launch*/, const Binding& /*binding*/) {
  return absl::OkStatus();
}

absl::Status check_bounds(const Choice& /*choice*/, const Binding& /*binding*/) {
  return absl::OkStatus();
}

absl::Status check_bounds(const Memset& fill, const Binding& binding) {
  KFUSE_ASSIGN_OR_RETURN(const int64_t bytes, scale(binding.sizes[fill.count], fill.pattern_bytes));
  return check_range(0, bytes, binding.layouts[fill.destination].bytes);
}

absl::Status check_bounds(const Memcpy& copy, const Binding& binding) {
  const int64_t bytes = binding.sizes[copy.bytes];
  KFUSE_RETURN_IF_ERROR(check_range(0, bytes, binding.layouts[copy.destination].bytes));
  return check_range(binding.sizes[copy.source_offset], bytes, binding.layouts[copy.source].bytes);
}

absl::Status check_bounds(const Window& window, const Binding& binding) {
  const TensorLayout& whole = binding.layouts[window.buffer];
  KFUSE_ASSIGN_OR_RETURN(const TensorLayout part,
                         evaluate_layout(whole.dtype, window.shape, window.strides, binding.sizes));
  KFUSE_ASSIGN_OR_RETURN(const int64_t offset,
                         scale(binding.sizes[window.offset], bytes_of(whole.dtype)));
  return check_range(offset, part.bytes, whole.bytes);
}

absl::Status check_bounds(const std::vector<Window>& windows, const Binding& binding) {
  for (const Window& window : windows) KFUSE_RETURN_IF_ERROR(check_bounds(window, binding));
  return absl::OkStatus();
}

absl::Status check_bounds(const External& external, const Binding& binding) {
  return check_bounds(external.operands, binding);
}

absl::Status check_bounds(const Host& host, const Binding& binding) {
  return check_bounds(host.operands, binding);
}

absl::Status check_bounds(const MatrixProduct& product, const Binding& binding) {
  KFUSE_RETURN_IF_ERROR(check_bounds(product.left, binding));
  KFUSE_RETURN_IF_ERROR(check_bounds(product.right, binding));
  const TensorLayout& result = binding.layouts[product.result];
  int64_t bytes = bytes_of(result.dtype);
  for (const SizeId id : {product.left.shape[0], product.left.shape[1], product.right.shape[2]}) {
    KFUSE_ASSIGN_OR_RETURN(bytes, scale(binding.sizes[id], bytes));
  }
  return check_range(0, bytes, result.bytes);
}

absl::Status check_count(std::string_view nouns, size_t given, size_t expected) {
  if (given == expected) return absl::OkStatus();
  return invalid_argument("the plan has {} {}, and was given {}", expected, nouns, given);
}

bool stride_matters(const TensorView& tensor, size_t axis) {
  return tensor.shape[axis] > 1 && std::ranges::find(tensor.shape, 0) == tensor.shape.end();
}

absl::Status check_layout(const TensorView& given, const TensorLayout& expected) {
  if (given.dtype != expected.dtype) {
    return failed_precondition("its dtype is {}, and the plan needs {}", name_of(given.dtype),
                               name_of(expected.dtype));
  }
  if (!std::ranges::equal(given.shape, expected.shape)) {
    return failed_precondition("its shape is {}, and the plan needs {}", given.shape,
                               expected.shape);
  }
  for (size_t axis = 0; axis < given.shape.size(); ++axis) {
    if (given.strides[axis] != expected.strides[axis] && stride_matters(given, axis)) {
      return failed_precondition("its strides are {}, and the plan needs {}", given.strides,
                                 expected.strides);
    }
  }
  return absl::OkStatus();
}

absl::Status check_tensors(const Plan& plan, const Binding& binding, std::span<const BufferId> ids,
                           std::span<const TensorView> tensors) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (plan.buffers[ids[i]].storage == Storage::kExternal) continue;
    const absl::Status status = check_layout(tensors[i], binding.layouts[ids[i]]);
    if (!status.ok()) return with_context(status, describe_buffer(plan, ids[i]));
  }
  return absl::OkStatus();
}

// Collects the symbols' values. The first that is seen wins: check_inputs finds any that differ.
class Deduction {
 public:
  explicit Deduction(const Plan& plan) : plan_(plan), values_(plan.symbols.size()) {
    // The compiler makes a constant of a symbol that has one value, so no input names it.
    for (size_t i = 0; i < values_.size(); ++i) {
      if (plan.symbols[i].min == plan.symbols[i].max) values_[i] = plan.symbols[i].min;
    }
  }

  absl::Status observe(SizeId id, int64_t value) {
    const Size& size = plan_.sizes[id];
    if (size.op != Size::Op::kSymbol || values_[size.value]) return absl::OkStatus();
    values_[size.value] = value;
    const auto [min, max] = plan_.symbols[size.value];
    if (value >= min && value <= max) return absl::OkStatus();
    return failed_precondition("it makes symbol {} {}, and the plan serves {} to {}", size.value,
                               value, min, max);
  }

  // A symbol that is seen only where any value will do takes its least.
  void settle(SizeId id) {
    const Size& size = plan_.sizes[id];
    if (size.op == Size::Op::kSymbol && !values_[size.value]) {
      values_[size.value] = plan_.symbols[size.value].min;
    }
  }

  absl::StatusOr<std::vector<int64_t>> finish() const {
    std::vector<int64_t> symbols;
    for (const std::optional<int64_t>& value : values_) {
      if (!value) {
        return invalid_argument("symbol {} is no input's size or stride: its value must be given",
                                symbols.size());
      }
      symbols.push_back(*value);
    }
    return symbols;
  }

 private:
  const Plan& plan_;
  std::vector<std::optional<int64_t>> values_;
};

absl::Status observe_input(const Buffer& buffer, const TensorView& input, Deduction& deduction) {
  if (input.shape.size() != buffer.shape.size()) {
    return failed_precondition("its shape is {}, and the plan needs {} axes", input.shape,
                               buffer.shape.size());
  }
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    KFUSE_RETURN_IF_ERROR(deduction.observe(buffer.shape[axis], input.shape[axis]));
  }
  for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    if (!stride_matters(input, axis)) continue;
    KFUSE_RETURN_IF_ERROR(deduction.observe(buffer.strides[axis], input.strides[axis]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TensorLayout> evaluate_layout(DType dtype, std::span<const SizeId> shape,
                                             std::span<const SizeId> strides,
                                             std::span<const int64_t> sizes) {
  const auto values_of = [&](std::span<const SizeId> ids) {
    std::vector<int64_t> values;
    values.reserve(ids.size());
    for (const SizeId id : ids) values.push_back(sizes[id]);
    return values;
  };
  return TensorLayout::of(dtype, values_of(shape), values_of(strides));
}

absl::Status evaluate_sizes(const Plan& plan, std::span<const int64_t> symbols,
                            std::span<int64_t> sizes) {
  KFUSE_RETURN_IF_ERROR(check_count("symbols", symbols.size(), plan.symbols.size()));
  KFUSE_RETURN_IF_ERROR(check_count("sizes", sizes.size(), plan.sizes.size()));
  for (size_t i = 0; i < symbols.size(); ++i) {
    const auto [min, max] = plan.symbols[i];
    if (symbols[i] < min || symbols[i] > max) {
      return failed_precondition("symbol {} is {}, and the plan serves {} to {}", i, symbols[i],
                                 min, max);
    }
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Size& size = plan.sizes[i];
    if (size.op == Size::Op::kConstant) {
      sizes[i] = size.value;
    } else if (size.op == Size::Op::kSymbol) {
      sizes[i] = symbols[size.value];
    } else if (const auto value = combine(size.op, sizes[size.left], sizes[size.right])) {
      sizes[i] = *value;
    } else {
      return out_of_range("size {} does not fit 64 bits when the symbols are {}", i, symbols);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> deduce_symbols(const Plan& plan,
                                                    std::span<const TensorView> inputs) {
  KFUSE_RETURN_IF_ERROR(check_count("inputs", inputs.size(), plan.inputs.size()));
  Deduction deduction(plan);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const absl::Status status = observe_input(plan.buffers[plan.inputs[i]], inputs[i], deduction);
    if (!status.ok()) return with_context(status, describe_buffer(plan, plan.inputs[i]));
  }
  for (const BufferId input : plan.inputs) {
    for (const SizeId stride : plan.buffers[input].strides) deduction.settle(stride);
  }
  return deduction.finish();
}

absl::StatusOr<Binding> bind_symbols(const Plan& plan, std::span<const int64_t> symbols) {
  Binding binding{{symbols.begin(), symbols.end()}, std::vector<int64_t>(plan.sizes.size())};
  KFUSE_RETURN_IF_ERROR(evaluate_sizes(plan, symbols, binding.sizes));
  binding.workspace_bytes = binding.sizes[plan.workspace_bytes];
  if (binding.workspace_bytes < 0) {
    return invalid_argument("the workspace would have {} bytes", binding.workspace_bytes);
  }
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    absl::StatusOr<TensorLayout> layout = place_buffer(plan, plan.buffers[id], binding);
    if (!layout.ok()) return with_context(layout.status(), describe_buffer(plan, id));
    binding.layouts.push_back(*std::move(layout));
  }
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const absl::Status status = std::visit(
        [&](const auto& action) { return check_bounds(action, binding); }, plan.steps[i].action);
    if (!status.ok()) return with_context(status, fmt::format("step {}", i));
  }
  return binding;
}

absl::Status check_inputs(const Plan& plan, const Binding& binding,
                          std::span<const TensorView> inputs) {
  KFUSE_RETURN_IF_ERROR(check_count("inputs", inputs.size(), plan.inputs.size()));
  return check_tensors(plan, binding, plan.inputs, inputs);
}

absl::Status check_outputs(const Plan& plan, const Binding& binding,
                           std::span<const TensorView> outputs) {
  KFUSE_RETURN_IF_ERROR(check_count("outputs", outputs.size(), plan.outputs.size()));
  return check_tensors(plan, binding, plan.outputs, outputs);
}

absl::StatusOr<Binding> bind_inputs(const Plan& plan, std::span<const TensorView> inputs,
                                    std::span<const int64_t> symbols) {
  std::vector<int64_t> deduced;
  if (symbols.empty()) {
    KFUSE_ASSIGN_OR_RETURN(deduced, deduce_symbols(plan, inputs));
    symbols = deduced;
  }
  KFUSE_ASSIGN_OR_RETURN(Binding binding, bind_symbols(plan, symbols));
  KFUSE_RETURN_IF_ERROR(check_inputs(plan, binding, inputs));
  return binding;
}

}  // namespace kfuse::runtime
