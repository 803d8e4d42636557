#include "clients/runtime/tensor_run.h"

#include <fmt/ranges.h>

#include "clients/runtime/binding.h"
#include "support/status.h"

namespace kfuse::runtime {
namespace {

// A buffer ends where its allocation does, so that a sanitizer sees an overrun. It starts at an odd
// multiple of its alignment, which shows up a kernel that assumes more.
struct Placement {
  std::unique_ptr<Memory> memory;
  int64_t offset = 0;

  Address address() const { return memory->address() + offset; }
};

absl::StatusOr<Placement> allocate_aligned(const Device& device, int64_t bytes, int64_t alignment) {
  if (bytes > INT64_MAX / 2) return resource_exhausted("cannot allocate {} bytes", bytes);
  const int64_t offset = alignment < kConstantAlignment ? alignment : 0;
  KFUSE_ASSIGN_OR_RETURN(std::unique_ptr<Memory> memory, device.allocate(offset + bytes));
  return Placement{std::move(memory), offset};
}

absl::StatusOr<Binding> bind_tensors(const Plan& plan, std::span<const Tensor> inputs,
                                     std::vector<int64_t> symbols) {
  std::vector<std::vector<int64_t>> strides;
  std::vector<TensorView> views;
  for (const Tensor& input : inputs) {
    views.push_back(
        {input.dtype, input.shape, strides.emplace_back(row_major_strides(input.shape))});
  }
  if (symbols.empty()) {
    KFUSE_ASSIGN_OR_RETURN(symbols, deduce_symbols(plan, views));
  }
  KFUSE_ASSIGN_OR_RETURN(Binding binding, bind_symbols(plan, symbols));
  // The inputs are about to be given the plan's strides.
  for (size_t i = 0; i < std::min(views.size(), plan.inputs.size()); ++i) {
    views[i].strides = binding.layouts[plan.inputs[i]].strides;
  }
  KFUSE_RETURN_IF_ERROR(check_inputs(plan, binding, views));
  return binding;
}

absl::Status upload(const Tensor& input, const TensorLayout& layout, const Placement& placement) {
  if (layout.strides == row_major_strides(layout.shape)) {
    return placement.memory->write(placement.offset, input.bytes);
  }
  const std::string memory = scatter(input, layout);
  if (gather(memory, layout) != input) {
    return invalid_argument("strides {} put elements that differ at one address", layout.strides);
  }
  return placement.memory->write(placement.offset, memory);
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> run_on_tensors(const Device& device,
                                                   const std::shared_ptr<const Plan>& plan,
                                                   std::span<const Tensor> inputs,
                                                   const TensorRunOptions& options) {
  KFUSE_ASSIGN_OR_RETURN(const Binding binding, bind_tensors(*plan, inputs, options.symbols));
  KFUSE_ASSIGN_OR_RETURN(const Placement workspace,
                         allocate_aligned(device, binding.workspace_bytes, kWorkspaceAlignment));

  std::vector<Placement> placements(plan->buffers.size());
  const auto allocate_all =
      [&](std::span<const BufferId> ids) -> absl::StatusOr<std::vector<Address>> {
    std::vector<Address> addresses;
    for (const BufferId id : ids) {
      if (placements[id].memory == nullptr) {  // An updated input is an output too.
        KFUSE_ASSIGN_OR_RETURN(placements[id], allocate_aligned(device, binding.layouts[id].bytes,
                                                                plan->buffers[id].alignment));
      }
      addresses.push_back(placements[id].address());
    }
    return addresses;
  };
  KFUSE_ASSIGN_OR_RETURN(const std::vector<Address> input_addresses, allocate_all(plan->inputs));
  KFUSE_ASSIGN_OR_RETURN(const std::vector<Address> output_addresses, allocate_all(plan->outputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const BufferId id = plan->inputs[i];
    KFUSE_RETURN_IF_ERROR(with_context(upload(inputs[i], binding.layouts[id], placements[id]),
                                       fmt::format("input {}", i)));
  }

  // Destroyed before the memory, so that the steps of a run that fails end before that is freed.
  KFUSE_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device.load(plan));
  KFUSE_RETURN_IF_ERROR(executable->run({.symbols = binding.symbols,
                                         .inputs = input_addresses,
                                         .outputs = output_addresses,
                                         .workspace = workspace.address(),
                                         .simulation = options.simulation}));

  std::vector<Tensor> outputs;
  for (const BufferId id : plan->outputs) {
    const TensorLayout& layout = binding.layouts[id];
    KFUSE_ASSIGN_OR_RETURN(const std::string memory,
                           placements[id].memory->read(placements[id].offset, layout.bytes));
    outputs.push_back(gather(memory, layout));
  }
  KFUSE_RETURN_IF_ERROR(executable->check_indices());  // The reads have waited for the run.
  return outputs;
}

}  // namespace kfuse::runtime
