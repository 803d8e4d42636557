// One run of a plan on PyTorch's tensors. It holds each from its first step to its last.
#include <absl/container/inlined_vector.h>
#include <fmt/ranges.h>

#include "clients/runtime/binding.h"
#include "clients/torch/program.h"
#include "support/status.h"

namespace kfuse::torch {
namespace {

using runtime::Address;
using runtime::BufferId;
using runtime::Storage;
using runtime::TensorView;

// What a plan assumes of an address, and a library may of its operands.
constexpr Address kAlignment = runtime::kWorkspaceAlignment;

class Run final : public runtime::Framework {
 public:
  Run(const Program& program, const Caller& caller)
      : program_(program),
        plan_(program.plan()),
        caller_(caller),
        sizes_(plan_.sizes.size()),
        held_(plan_.buffers.size()) {}

  absl::StatusOr<Reference> perform_all(std::span<const int64_t> symbols, void* stream) {
    KFUSE_RETURN_IF_ERROR(runtime::evaluate_sizes(plan_, symbols, sizes_));
    KFUSE_ASSIGN_OR_RETURN(const std::vector<Address> inputs, take_inputs());
    unlocked_.begin();
    absl::Status status;
    try {
      status = perform_unlocked({symbols, inputs, {}, 0, stream, this});
    } catch (const std::exception& exception) {
      status = absl::InternalError(exception.what());
    }
    unlocked_.end();
    KFUSE_RETURN_IF_ERROR(status);
    return objects_for(plan_.outputs, nullptr);
  }

  bool allocates() const override { return true; }

  Address allocate(BufferId id) override {
    Handle& tensor = held_[id].tensor = allocated(id).value_or(nullptr);
    return tensor ? address_of(tensor.get()) : kAlignment - 1;
  }

  void release(BufferId id) override {
    const auto input = program_.inputs.find(id);
    const bool is_input = input != program_.inputs.end();
    if (is_input && !input->second.is_dropped) return;
    if (!is_input && !held_[id].object) {
      held_[id].tensor.reset();
      return;
    }
    unlocked_
        .with_lock([&] {
          held_[id] = {};
          if (is_input) drop(input->second.position);
          return absl::OkStatus();
        })
        .IgnoreError();
  }

  absl::Status perform(const runtime::ExternalCall& call) override {
    const runtime::Step& step = plan_.steps[call.step];
    const auto& external = std::get<runtime::External>(step.action);
    const Program::Step& bound = program_.steps[call.step];
    absl::InlinedVector<Handle, 12> operands;
    for (size_t k = 0; k < call.operands.size(); ++k) {
      KFUSE_ASSIGN_OR_RETURN(operands.emplace_back(),
                             window(external.operands[k].buffer, call.operands[k]));
    }
    absl::InlinedVector<Result, 12> results(call.results.size());
    // Where the dispatcher fails, Python repeats the call, and so raises the op's own exception.
    const bool is_native = bound.call && !bound.is_left_to_python &&
                           call_natively(*bound.call, external, call, operands, results);
    if (!is_native) {
      KFUSE_RETURN_IF_ERROR(
          unlocked_.with_lock([&] { return call_python(call.step, external, operands, results); }));
      if (bound.call) bound.is_left_to_python = true;
    }
    for (size_t k = 0; k < results.size(); ++k) {
      const BufferId id = external.results[k];
      TensorView& traced = call.results[k];
      Held& held = held_[id];
      held.tensor = std::move(results[k].tensor);
      held.number = results[k].number;
      if (traced.dtype == DType::kOpaque) continue;
      // Some ops trace a result that was not asked for as a tensor, and give none or a stub.
      if (std::ranges::count(step.releases, id) > 0) {
        traced.address = kAlignment;
        continue;
      }
      const bool is_lent =
          is_native && is_among(held.tensor.get(), traced, operands, call.operands);
      KFUSE_RETURN_IF_ERROR(conform(held.tensor, traced, is_lent));
      traced.address = address_of(held.tensor.get());
    }
    return absl::OkStatus();
  }

 private:
  // A buffer's tensor, or for an opaque value any of the three.
  struct Held {
    Handle tensor;
    Reference object;
    std::optional<int64_t> number;
  };
  struct Evaluated {
    absl::InlinedVector<int64_t, 8> shape;
    absl::InlinedVector<int64_t, 8> strides;
  };

  Evaluated layout_of(BufferId id) const {
    Evaluated layout;
    for (const auto size : plan_.buffers[id].shape) layout.shape.push_back(sizes_[size]);
    for (const auto size : plan_.buffers[id].strides) layout.strides.push_back(sizes_[size]);
    return layout;
  }

  bool is_opaque(BufferId id) const { return plan_.buffers[id].is_opaque(); }

  absl::StatusOr<std::vector<Address>> take_inputs() {
    std::vector<Object*> tensors;
    tensors.reserve(plan_.inputs.size());
    for (const BufferId id : plan_.inputs) {
      Object* const value =
          python().PyList_GetItem(caller_.values, program_.inputs.at(id).position);
      if (value == nullptr) return raised();
      if (is_opaque(id) || plan_.buffers[id].storage == Storage::kUpdated) {
        held_[id].object = share(value);
      }
      tensors.push_back(is_opaque(id) ? python().none : value);
    }
    KFUSE_ASSIGN_OR_RETURN(std::vector<Handle> handles, to_handles(tensors));
    std::vector<Address> addresses(handles.size());
    for (size_t k = 0; k < handles.size(); ++k) {
      const BufferId id = plan_.inputs[k];
      if (is_opaque(id)) continue;
      const Evaluated layout = layout_of(id);
      if (!handles[k] || !has_layout(handles[k].get(), layout.shape, layout.strides)) {
        return failed_precondition("input {} is not laid out as it was traced", k);
      }
      addresses[k] = address_of(handles[k].get());
      held_[id].tensor = std::move(handles[k]);
    }
    return addresses;
  }

  absl::Status perform_unlocked(runtime::RunArguments arguments) {
    std::vector<Address> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const BufferId id : plan_.outputs) {
      const runtime::Buffer& buffer = plan_.buffers[id];
      Handle& tensor = held_[id].tensor;
      if (buffer.storage == Storage::kOutput && !buffer.is_acquired) {
        KFUSE_ASSIGN_OR_RETURN(tensor, allocated(id));
      }
      outputs.push_back(tensor ? address_of(tensor.get()) : 0);
    }
    arguments.outputs = outputs;
    // The workspace is in units of 8 bytes, so that it can be viewed as any dtype.
    if (const int64_t words = (sizes_[plan_.lasting_workspace_bytes] + 7) / 8; words > 0) {
      Handle& workspace = workspaces_[static_cast<size_t>(DType::kI64)];
      KFUSE_ASSIGN_OR_RETURN(workspace,
                             allocated(DType::kI64, std::array{words}, std::array<int64_t, 1>{1}));
      arguments.workspace = address_of(workspace.get());
    }
    return program_.executable->run(arguments);
  }

  absl::StatusOr<Handle> allocated(BufferId id) {
    const Evaluated layout = layout_of(id);
    return allocated(plan_.buffers[id].dtype, layout.shape, layout.strides);
  }

  absl::StatusOr<Handle> allocated(DType dtype, Axes shape, Axes strides) {
    if (Handle tensor = empty(dtype, shape, strides, program_.place)) return tensor;
    KFUSE_ASSIGN_OR_RETURN(const auto layout,
                           runtime::TensorLayout::of(dtype, {shape.begin(), shape.end()},
                                                     {strides.begin(), strides.end()}));
    KFUSE_RETURN_IF_ERROR(unlocked_.with_lock([&] {
      return torch::call(caller_.performer, integer(layout.bytes)) ? absl::OkStatus() : raised();
    }));
    if (Handle tensor = empty(dtype, shape, strides, program_.place)) return tensor;
    return resource_exhausted("PyTorch cannot allocate {} bytes", layout.bytes);
  }

  void drop(ssize_t position) const {
    for (Object* const list : {caller_.values, caller_.arguments}) {
      python().PyList_SetItem(list, position, share(python().none).release());
    }
  }

  // Returns null for an opaque value that is no handle.
  absl::StatusOr<Handle> window(BufferId id, const TensorView& view) {
    TensorObject* const base = held_[id].tensor.get();
    if (is_opaque(id)) return base != nullptr ? another_reference(base) : nullptr;
    if (std::ranges::count(view.shape, 0) > 0)
      return allocated(view.dtype, view.shape, view.strides);
    Handle tensor;
    if (plan_.buffers[id].storage == Storage::kConstant) {
      tensor = at_address(view, program_.place);
    } else if (TensorObject* const whole = base != nullptr ? base : workspace_as(view.dtype)) {
      const auto offset = static_cast<int64_t>(view.address - address_of(whole));
      tensor = reinterpret(whole, view.shape, view.strides, offset / bytes_of(view.dtype));
    }
    if (!tensor) return internal_error("PyTorch cannot view {}", describe_buffer(plan_, id));
    // The window may stand for a copy, which the op counts on being aligned.
    if (view.address % kAlignment != 0) KFUSE_RETURN_IF_ERROR(replace_by_copy(tensor, view));
    return tensor;
  }

  TensorObject* workspace_as(DType dtype) {
    Handle& view = workspaces_[static_cast<size_t>(dtype)];
    if (!view) view = view_as(workspaces_[static_cast<size_t>(DType::kI64)].get(), dtype);
    return view.get();
  }

  absl::Status replace_by_copy(Handle& tensor, const TensorView& layout) {
    KFUSE_ASSIGN_OR_RETURN(Handle copy, allocated(layout.dtype, layout.shape, layout.strides));
    if (tensor && !copy_into(copy.get(), tensor.get())) {
      return internal_error("PyTorch cannot copy a tensor of shape {}", layout.shape);
    }
    tensor = std::move(copy);
    return absl::OkStatus();
  }

  bool call_natively(const NativeCall& native, const runtime::External& external,
                     const runtime::ExternalCall& call, std::span<Handle> operands,
                     std::span<Result> results) {
    for (size_t k = 0; k < operands.size(); ++k) {
      Object* const object = held_[external.operands[k].buffer].object.get();
      if (operands[k] || object == nullptr || object == python().none) continue;
      const absl::Status status = unlocked_.with_lock([&]() -> absl::Status {
        KFUSE_ASSIGN_OR_RETURN(std::vector<Handle> handles, to_handles({&object, 1}));
        operands[k] = std::move(handles[0]);
        return absl::OkStatus();
      });
      if (!status.ok()) return false;
    }
    return native(operands, sizes_, call.results[0], program_.place, results);
  }

  absl::Status call_python(uint32_t step, const runtime::External& external,
                           std::span<Handle> operands, std::span<Result> results) {
    if (python().PyErr_Occurred() != nullptr) return raised();
    std::vector<BufferId> ids;
    ids.reserve(operands.size());
    for (const runtime::Window& operand : external.operands) ids.push_back(operand.buffer);
    KFUSE_ASSIGN_OR_RETURN(const Reference given, objects_for(ids, operands.data()));
    const Reference returned = torch::call(caller_.performer, integer(step), given,
                                           integer(reinterpret_cast<int64_t>(sizes_.data())));
    if (!returned) return raised();
    std::vector<Object*> tensors;
    for (ssize_t k = 0; k < std::ssize(results); ++k) {
      Object* const result = python().PyList_GetItem(returned.get(), k);
      if (result == nullptr) return raised();
      const BufferId id = external.results[k];
      if (is_opaque(id)) held_[id].object = share(result);
      tensors.push_back(is_opaque(id) ? python().none : result);
    }
    KFUSE_ASSIGN_OR_RETURN(std::vector<Handle> handles, to_handles(tensors));
    for (size_t k = 0; k < handles.size(); ++k) results[k] = {std::move(handles[k])};
    return absl::OkStatus();
  }

  // A list of the buffers' values. It takes over their `windows`, or if there are none, the
  // buffers.
  absl::StatusOr<Reference> objects_for(std::span<const BufferId> ids, Handle* windows) {
    const auto object_of = [&](BufferId id) {
      return windows == nullptr || is_opaque(id) ? held_[id].object.get() : nullptr;
    };
    std::vector<Handle> handles(ids.size());
    for (size_t k = 0; k < ids.size(); ++k) {
      if (object_of(ids[k]) != nullptr) continue;
      handles[k] = std::move(windows != nullptr ? windows[k] : held_[ids[k]].tensor);
    }
    KFUSE_ASSIGN_OR_RETURN(std::vector<Reference> objects, to_tensors(handles));
    for (size_t k = 0; k < ids.size(); ++k) {
      if (Object* const object = object_of(ids[k])) objects[k] = share(object);
      if (const std::optional<int64_t> number = held_[ids[k]].number) objects[k] = integer(*number);
      if (!objects[k]) return raised();
    }
    Reference list = list_of(objects);
    if (!list) return raised();
    return list;
  }

  // Whether the result lies in an operand's storage, which the plan may put to another use.
  static bool is_among(TensorObject* result, const TensorView& traced,
                       std::span<const Handle> operands, std::span<const TensorView> views) {
    if (result == nullptr) return false;
    const Address storage = storage_address_of(result, traced.dtype);
    for (size_t k = 0; k < operands.size(); ++k) {
      const DType dtype = views[k].dtype;
      if (dtype != DType::kOpaque && storage_address_of(operands[k].get(), dtype) == storage) {
        return true;
      }
    }
    return false;
  }

  // Gives a result the layout that was traced, and memory of its own.
  absl::Status conform(Handle& result, const TensorView& traced, bool is_lent) {
    if (!result) return replace_by_copy(result, traced);
    if (!has_type(result.get(), traced.dtype, program_.place)) {
      return invalid_argument("a tensor of another dtype or device was traced as {}",
                              name_of(traced.dtype));
    }
    if (!std::ranges::equal(shape_of(result.get()), traced.shape)) {
      return invalid_argument("a tensor of shape {} was traced as {}", shape_of(result.get()),
                              traced.shape);
    }
    if (is_lent || address_of(result.get()) % kAlignment != 0 ||
        !has_layout(result.get(), traced.shape, traced.strides)) {
      return replace_by_copy(result, traced);
    }
    if (!std::ranges::equal(strides_of(result.get()), traced.strides)) {
      result = reinterpret(result.get(), traced.shape, traced.strides, 0);
    }
    return result ? absl::OkStatus() : internal_error("PyTorch cannot view its result");
  }

  const Program& program_;
  const runtime::Plan& plan_;
  const Caller& caller_;
  std::vector<int64_t> sizes_;
  std::vector<Held> held_;  // By BufferId.
  // The workspace's start, which holds the buffers that no step acquires, by DType.
  std::array<Handle, std::tuple_size_v<decltype(Aten::dtypes)>> workspaces_;
  Unlocked unlocked_;
};

}  // namespace

absl::StatusOr<Reference> run(const Program& program, std::span<const int64_t> symbols,
                              void* stream, const Caller& caller) {
  return Run(program, caller).perform_all(symbols, stream);
}

}  // namespace kfuse::torch
