// The C API's functions that load and run plans.

#include <absl/container/inlined_vector.h>

#include "clients/c/given_tensors.h"
#include "clients/c/handles.h"
#include "clients/runtime/binding.h"
#include "clients/runtime/device.h"

namespace kfuse::c_api {
namespace {

using runtime::Address;

void* to_pointer(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class CallbackFramework final : public runtime::Framework {
 public:
  explicit CallbackFramework(const kfuse_framework* callbacks) : callbacks_(callbacks) {}

  absl::Status perform(const runtime::ExternalCall& call) override {
    const Tensors operands = to_tensors(call.operands);
    Tensors results = to_tensors(call.results);
    const kfuse_external_call external{sizeof(kfuse_external_call),
                                       call.step,
                                       call.sizes.data(),
                                       operands.data(),
                                       operands.size(),
                                       results.data(),
                                       results.size()};
    if (const int32_t result = callbacks_->perform(callbacks_->context, &external); result != 0) {
      return absl::AbortedError(fmt::format("the framework returned {}", result));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      call.results[i].address = reinterpret_cast<Address>(results[i].address);
    }
    return absl::OkStatus();
  }

  void release(runtime::BufferId buffer) override {
    if (callbacks_->release != nullptr) callbacks_->release(callbacks_->context, buffer);
  }

 private:
  using Tensors = absl::InlinedVector<kfuse_tensor, 16>;

  static Tensors to_tensors(std::span<const runtime::TensorView> views) {
    Tensors tensors;
    for (const runtime::TensorView& view : views) {
      tensors.push_back({to_pointer(view.address), static_cast<int32_t>(view.dtype),
                         static_cast<int32_t>(view.shape.size()), view.shape.data(),
                         view.strides.data()});
    }
    return tensors;
  }

  const kfuse_framework* callbacks_;
};

absl::Status run_with(const runtime::Executable& executable, runtime::RunArguments run,
                      const kfuse_framework* callbacks) {
  CallbackFramework framework(callbacks);
  if (callbacks != nullptr) {
    KFUSE_RETURN_IF_ERROR(check_struct_size("framework", *callbacks));
    if (callbacks->perform == nullptr) return invalid_argument("`perform` is NULL");
    run.framework = &framework;
  }
  return executable.run(run);
}

struct BoundInputs {
  GivenTensors inputs;
  runtime::Binding binding;
};

absl::StatusOr<BoundInputs> bind_arguments(const runtime::Plan& plan,
                                           const kfuse_run_arguments& arguments) {
  KFUSE_RETURN_IF_ERROR(check_struct_size("arguments", arguments));
  KFUSE_RETURN_IF_ERROR(require({{"symbols", arguments.symbols, arguments.symbol_count}}));
  KFUSE_ASSIGN_OR_RETURN(
      GivenTensors inputs,
      read_tensors(plan, plan.inputs, "inputs", arguments.inputs, arguments.input_count));
  KFUSE_ASSIGN_OR_RETURN(
      runtime::Binding binding,
      bind_inputs(plan, inputs.views, {arguments.symbols, arguments.symbol_count}));
  return BoundInputs{std::move(inputs), std::move(binding)};
}

// Kernels take it that nothing else lies where they write.
absl::Status check_no_overlap(const runtime::Plan& plan, const runtime::Binding& binding,
                              const runtime::RunArguments& run) {
  struct Range {
    Address start;
    int64_t bytes;
    std::optional<runtime::BufferId> buffer;  // None for the workspace.
  };
  std::vector<Range> ranges;
  ranges.reserve(1 + plan.outputs.size() + plan.inputs.size());
  const auto add = [&](std::span<const runtime::BufferId> ids, std::span<const Address> addresses) {
    for (size_t i = 0; i < ids.size(); ++i) {
      ranges.push_back({addresses[i], binding.layouts[ids[i]].bytes, ids[i]});
    }
  };
  ranges.push_back({run.workspace, binding.workspace_bytes});
  add(plan.outputs, run.outputs);
  add(plan.inputs, run.inputs);
  const auto is_absent = [](const Range& range) { return range.start == 0 || range.bytes == 0; };
  for (size_t written = 0; written <= plan.outputs.size(); ++written) {
    const Range& a = ranges[written];
    for (const Range& b : std::span(ranges).subspan(written + 1)) {
      if (is_absent(a) || is_absent(b) || a.buffer == b.buffer) continue;
      if (a.start >= b.start + b.bytes || b.start >= a.start + a.bytes) continue;
      return invalid_argument("{} overlaps {}",
                              a.buffer ? describe_buffer(plan, *a.buffer) : "the workspace",
                              describe_buffer(plan, *b.buffer));
    }
  }
  return absl::OkStatus();
}

absl::Status run_checked(const runtime::Executable& executable,
                         const kfuse_run_arguments& arguments) {
  const runtime::Plan& plan = executable.plan();
  KFUSE_ASSIGN_OR_RETURN(const BoundInputs bound, bind_arguments(plan, arguments));
  KFUSE_ASSIGN_OR_RETURN(
      const GivenTensors outputs,
      read_tensors(plan, plan.outputs, "outputs", arguments.outputs, arguments.output_count));
  KFUSE_RETURN_IF_ERROR(check_outputs(plan, bound.binding, outputs.views));
  if (std::cmp_less(arguments.workspace_bytes, bound.binding.workspace_bytes)) {
    return invalid_argument("the plan needs {} bytes of workspace, and was given {}",
                            bound.binding.workspace_bytes, arguments.workspace_bytes);
  }
  const runtime::RunArguments run{.symbols = bound.binding.symbols,
                                  .inputs = bound.inputs.addresses,
                                  .outputs = outputs.addresses,
                                  .workspace = reinterpret_cast<Address>(arguments.workspace),
                                  .stream = arguments.stream};
  KFUSE_RETURN_IF_ERROR(check_no_overlap(plan, bound.binding, run));
  return run_with(executable, run, arguments.framework);
}

absl::Status load_plan(const kfuse_plan* plan, const char* device, runtime::LoadOptions options,
                       kfuse_executable** executable) {
  KFUSE_RETURN_IF_ERROR(require({{"plan", plan}, {"device", device}, {"executable", executable}}));
  KFUSE_ASSIGN_OR_RETURN(const auto opened, runtime::open_device(device));
  KFUSE_ASSIGN_OR_RETURN(auto loaded, opened->load(plan->received->plan, options));
  *executable = new kfuse_executable{std::move(loaded)};
  return absl::OkStatus();
}

}  // namespace
}  // namespace kfuse::c_api

using namespace kfuse;
using namespace kfuse::c_api;

kfuse_error* kfuse_device_arch(const char* device, kfuse_bytes** arch) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"device", device}, {"arch", arch}}));
    KFUSE_ASSIGN_OR_RETURN(const auto opened, runtime::open_device(device));
    return give_bytes(opened->arch(), arch);
  });
}

kfuse_error* kfuse_device_cuda_version(const char* device, kfuse_bytes** version) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"device", device}, {"version", version}}));
    KFUSE_ASSIGN_OR_RETURN(const auto opened, runtime::open_device(device));
    return give_bytes(opened->cuda_version(), version);
  });
}

kfuse_error* kfuse_plan_load(const kfuse_plan* plan, const char* device,
                             kfuse_executable** executable) {
  return guarded([&] { return load_plan(plan, device, {}, executable); });
}

kfuse_error* kfuse_plan_load_asserting(const kfuse_plan* plan, const char* device,
                                       kfuse_executable** executable) {
  return guarded([&] { return load_plan(plan, device, {.asserts_indices = true}, executable); });
}

void kfuse_executable_destroy(kfuse_executable* executable) { delete executable; }

kfuse_error* kfuse_plan_evaluate(const kfuse_plan* plan, const int64_t* symbols,
                                 size_t symbol_count, int64_t* sizes, size_t size_count) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require(
        {{"plan", plan}, {"symbols", symbols, symbol_count}, {"sizes", sizes, size_count}}));
    return evaluate_sizes(*plan->received->plan, {symbols, symbol_count}, {sizes, size_count});
  });
}

kfuse_error* kfuse_plan_workspace_bytes(const kfuse_plan* plan,
                                        const kfuse_run_arguments* arguments, size_t* bytes) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"plan", plan}, {"arguments", arguments}, {"bytes", bytes}}));
    KFUSE_ASSIGN_OR_RETURN(const BoundInputs bound,
                           bind_arguments(*plan->received->plan, *arguments));
    *bytes = bound.binding.workspace_bytes;
    return absl::OkStatus();
  });
}

kfuse_error* kfuse_run(const kfuse_executable* executable, const kfuse_run_arguments* arguments) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"executable", executable}, {"arguments", arguments}}));
    return run_checked(*executable->executable, *arguments);
  });
}

kfuse_error* kfuse_run_packed(const kfuse_executable* executable, const int64_t* words,
                              void* stream, const kfuse_framework* framework) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"executable", executable}, {"words", words}}));
    const runtime::Plan& plan = executable->executable->plan();
    const auto* inputs = reinterpret_cast<const Address*>(words + plan.symbols.size());
    const Address* outputs = inputs + plan.inputs.size();
    return run_with(*executable->executable,
                    {.symbols = {words, plan.symbols.size()},
                     .inputs = {inputs, plan.inputs.size()},
                     .outputs = {outputs, plan.outputs.size()},
                     .workspace = outputs[plan.outputs.size()],
                     .stream = stream},
                    framework);
  });
}

kfuse_error* kfuse_executable_check(const kfuse_executable* executable) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"executable", executable}}));
    return executable->executable->check_indices();
  });
}
