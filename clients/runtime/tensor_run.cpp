#include "clients/runtime/tensor_run.h"

#include <fmt/ranges.h>

#include <algorithm>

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

absl::StatusOr<Binding> bind_host_inputs(const Plan& plan, std::span<const TensorView> inputs,
                                         std::span<const TensorView> resident,
                                         std::vector<int64_t> symbols) {
  std::vector<TensorView> views(inputs.begin(), inputs.end());
  views.insert(views.end(), resident.begin(), resident.end());
  if (symbols.empty()) {
    KFUSE_ASSIGN_OR_RETURN(symbols, deduce_symbols(plan, views));
  }
  KFUSE_ASSIGN_OR_RETURN(Binding binding, bind_symbols(plan, symbols));
  // The inputs are about to be given the plan's strides.
  for (size_t i = 0; i < std::min(inputs.size(), plan.inputs.size()); ++i) {
    views[i].strides = binding.layouts[plan.inputs[i]].strides;
  }
  KFUSE_RETURN_IF_ERROR(check_inputs(plan, binding, views));
  return binding;
}

// The device's memory for one run.
class RunMemory {
 public:
  RunMemory(const Device& device, const Plan& plan, const Binding& binding)
      : device_(device), plan_(plan), binding_(binding), placements_(plan.buffers.size()) {}

  // An input that is updated is an output too, and has one place.
  absl::StatusOr<Address> place(BufferId id) {
    if (placements_[id].memory == nullptr) {
      KFUSE_ASSIGN_OR_RETURN(placements_[id], allocate_aligned(device_, binding_.layouts[id].bytes,
                                                               plan_.buffers[id].alignment));
    }
    return placements_[id].address();
  }

  absl::Status upload(BufferId id, const TensorView& input) {
    const TensorLayout& layout = binding_.layouts[id];
    const auto& [memory, offset] = placements_[id];
    if (std::ranges::equal(input.strides, layout.strides)) {
      return memory->write(offset, host_bytes(input.address, layout.bytes));
    }
    KFUSE_ASSIGN_OR_RETURN(const Tensor tensor, copy_from_host(input));
    const std::string bytes = scatter(tensor, layout);
    if (gather(bytes, layout) != tensor) {
      return invalid_argument("strides {} put elements that differ at one address", layout.strides);
    }
    return memory->write(offset, bytes);
  }

  absl::StatusOr<Tensor> download(BufferId id) const {
    const TensorLayout& layout = binding_.layouts[id];
    const auto& [memory, offset] = placements_[id];
    KFUSE_ASSIGN_OR_RETURN(const std::string bytes, memory->read(offset, layout.bytes));
    return gather(bytes, layout);
  }

 private:
  const Device& device_;
  const Plan& plan_;
  const Binding& binding_;
  std::vector<Placement> placements_;  // Each buffer's place, once it has one.
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> run_from_host(const Device& device,
                                                  const Executable& executable,
                                                  std::span<const TensorView> inputs,
                                                  std::span<const TensorView> resident,
                                                  const TensorRunOptions& options) {
  const Plan& plan = executable.plan();
  KFUSE_ASSIGN_OR_RETURN(const Binding binding,
                         bind_host_inputs(plan, inputs, resident, options.symbols));
  KFUSE_ASSIGN_OR_RETURN(const Placement workspace,
                         allocate_aligned(device, binding.workspace_bytes, kWorkspaceAlignment));
  RunMemory memory(device, plan, binding);
  std::vector<Address> input_addresses;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const BufferId id = plan.inputs[i];
    KFUSE_ASSIGN_OR_RETURN(input_addresses.emplace_back(), memory.place(id));
    const absl::Status status = memory.upload(id, inputs[i]);
    if (!status.ok()) return with_context(status, describe_buffer(plan, id));
  }
  for (const TensorView& tensor : resident) input_addresses.push_back(tensor.address);
  std::vector<Address> output_addresses;
  for (const BufferId id : plan.outputs) {
    KFUSE_ASSIGN_OR_RETURN(output_addresses.emplace_back(), memory.place(id));
  }

  absl::Status status = executable.run({.symbols = binding.symbols,
                                        .inputs = input_addresses,
                                        .outputs = output_addresses,
                                        .workspace = workspace.address(),
                                        .simulation = options.simulation});
  // Even a run that failed may have enqueued steps, which must end before their memory is freed.
  status.Update(device.wait());
  KFUSE_RETURN_IF_ERROR(status);
  KFUSE_RETURN_IF_ERROR(executable.check_indices());
  std::vector<Tensor> outputs;
  for (const BufferId id : plan.outputs) {
    KFUSE_ASSIGN_OR_RETURN(outputs.emplace_back(), memory.download(id));
  }
  return outputs;
}

absl::StatusOr<std::vector<Tensor>> run_on_tensors(const Device& device,
                                                   const std::shared_ptr<const Plan>& plan,
                                                   std::span<const Tensor> inputs,
                                                   const TensorRunOptions& options) {
  KFUSE_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device.load(plan));
  return run_from_host(device, *executable, HostViews(inputs).views(), {}, options);
}

}  // namespace kfuse::runtime
