#include "clients/runtime/steps.h"

#include <algorithm>

#include "clients/runtime/binding.h"
#include "clients/runtime/host_program.h"
#include "support/status.h"

namespace kfuse::runtime {
namespace {

constexpr int64_t kMaxBlocks = INT32_MAX;

// The addresses from an input's first byte to just past its last.
struct InputSpan {
  Address start = 0;
  Address end = 0;
  BufferId buffer = 0;
};

// All the memory that a run needs. Each thread keeps its spares, so that a run allocates nothing.
struct Scratch {
  Frame frame;
  // The operands and results of one external step, and their shapes and strides.
  std::vector<TensorView> views;
  std::vector<int64_t> axes;
  std::vector<InputSpan> spans;
};

class Run {
 public:
  Run(const Plan& plan, const RunArguments& arguments, Queue& queue, Scratch& scratch)
      : plan_(plan),
        arguments_(arguments),
        queue_(queue),
        scratch_(scratch),
        frame_(scratch.frame),
        is_allocating_(arguments.framework != nullptr && arguments.framework->allocates()) {}

  absl::Status perform_all(const Constants& constants) {
    KFUSE_RETURN_IF_ERROR(check_call());
    frame_.sizes.resize(plan_.sizes.size());
    KFUSE_RETURN_IF_ERROR(evaluate_sizes(plan_, arguments_.symbols, frame_.sizes));
    frame_.addresses = constants.addresses;
    KFUSE_RETURN_IF_ERROR(place_tensors(plan_.inputs, arguments_.inputs));
    KFUSE_RETURN_IF_ERROR(check_updated_buffers());
    KFUSE_RETURN_IF_ERROR(place_tensors(plan_.outputs, arguments_.outputs));
    KFUSE_RETURN_IF_ERROR(place_workspace());
    for (const Step& step : plan_.steps) {
      if (const absl::Status status = perform_step(step); !status.ok()) return step_failure(status);
      ++step_;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status perform_step(const Step& step) {
    if (is_allocating_) {
      for (const BufferId id : step.acquires) KFUSE_RETURN_IF_ERROR(acquire(id));
    }
    KFUSE_RETURN_IF_ERROR(
        std::visit([this](const auto& action) { return this->perform(action); }, step.action));
    for (const BufferId id : step.releases) arguments_.framework->release(id);
    if (is_allocating_) {
      for (const BufferId id : step.frees) arguments_.framework->release(id);
    }
    return absl::OkStatus();
  }

  absl::Status acquire(BufferId id) {
    const Address address = arguments_.framework->allocate(id);
    if (address % kWorkspaceAlignment == 0) return place(id, address);
    return absl::AbortedError(
        fmt::format("the framework did not allocate {}", describe_buffer(plan_, id)));
  }

  absl::Status check_call() const {
    if (arguments_.inputs.size() != plan_.inputs.size() ||
        arguments_.outputs.size() != plan_.outputs.size()) {
      return invalid_argument("the plan has {} inputs and {} outputs, and was given {} and {}",
                              plan_.inputs.size(), plan_.outputs.size(), arguments_.inputs.size(),
                              arguments_.outputs.size());
    }
    if (arguments_.framework != nullptr) return absl::OkStatus();
    for (const Step& step : plan_.steps) {
      if (const auto* external = std::get_if<External>(&step.action)) {
        return invalid_argument("the plan leaves {} to a framework, and there is none; reason: {}",
                                quote(external->op), quote(external->reason));
      }
    }
    return absl::OkStatus();
  }

  // Once a step has begun, no error may pass for a failed guard, after which callers run again.
  absl::Status step_failure(const absl::Status& status) const {
    const absl::StatusCode code =
        absl::IsFailedPrecondition(status) ? absl::StatusCode::kInternal : status.code();
    return with_context({code, status.message()}, fmt::format("step {}", step_));
  }

  bool has_bytes(const Buffer& buffer) const {
    return buffer.dtype != DType::kOpaque &&
           std::ranges::none_of(buffer.shape, [&](SizeId id) { return frame_.sizes[id] == 0; });
  }

  absl::Status place(BufferId id, Address address) {
    const Buffer& buffer = plan_.buffers[id];
    frame_.addresses[id] = buffer.dtype == DType::kOpaque ? 0 : address;
    const bool is_aligned = (address & (buffer.alignment - 1)) == 0;
    if ((address != 0 && is_aligned) || !has_bytes(buffer)) return absl::OkStatus();
    if (address == 0) return invalid_argument("{} has no address", describe_buffer(plan_, id));
    return failed_precondition("{}: its address is {:#x}, and the plan needs a multiple of {}",
                               describe_buffer(plan_, id), address, buffer.alignment);
  }

  absl::Status place_tensors(std::span<const BufferId> ids, std::span<const Address> addresses) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const Buffer& buffer = plan_.buffers[ids[i]];
      if (buffer.storage == Storage::kExternal || (is_allocating_ && buffer.is_acquired)) continue;
      KFUSE_RETURN_IF_ERROR(place(ids[i], addresses[i]));
    }
    return absl::OkStatus();
  }

  bool is_updated(BufferId id) const { return plan_.buffers[id].storage == Storage::kUpdated; }

  bool is_written(BufferId input) const {
    return is_updated(input) || plan_.buffers[input].is_overwritten;
  }

  absl::Status check_updated_buffers() {
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const BufferId id = plan_.outputs[i];
      if (!is_updated(id) || !has_bytes(plan_.buffers[id])) continue;
      if (arguments_.outputs[i] == frame_.addresses[id]) continue;
      return invalid_argument("output {} is {} updated in place, and must have its address", i,
                              describe_buffer(plan_, id));
    }
    const bool has_any =
        std::ranges::any_of(plan_.inputs, [&](BufferId id) { return is_written(id); });
    return has_any ? check_updated_lie_apart() : absl::OkStatus();
  }

  InputSpan span_of(BufferId id) const {
    const Buffer& buffer = plan_.buffers[id];
    Address elements = 1;
    for (size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      elements += static_cast<Address>(frame_.sizes[buffer.shape[axis]] - 1) *
                  static_cast<Address>(frame_.sizes[buffer.strides[axis]]);
    }
    return {frame_.addresses[id], frame_.addresses[id] + elements * bytes_of(buffer.dtype), id};
  }

  absl::Status check_updated_lie_apart() {
    scratch_.spans.clear();
    for (const BufferId id : plan_.inputs) {
      if (has_bytes(plan_.buffers[id])) scratch_.spans.push_back(span_of(id));
    }
    std::ranges::sort(scratch_.spans, {}, &InputSpan::start);
    // Nothing so far overlaps an updated input, so one that reaches this far is the furthest.
    InputSpan furthest;
    for (const InputSpan& span : scratch_.spans) {
      if (span.start < furthest.end && (is_written(span.buffer) || is_written(furthest.buffer))) {
        return failed_precondition("{} overlaps {}, and the plan updates one of them in place",
                                   describe_buffer(plan_, span.buffer),
                                   describe_buffer(plan_, furthest.buffer));
      }
      if (span.end > furthest.end) furthest = span;
    }
    return absl::OkStatus();
  }

  absl::Status place_workspace() {
    const int64_t bytes =
        frame_.sizes[is_allocating_ ? plan_.lasting_workspace_bytes : plan_.workspace_bytes];
    if (bytes != 0 &&
        (arguments_.workspace == 0 || arguments_.workspace % kWorkspaceAlignment != 0)) {
      return invalid_argument("the plan needs {} bytes of workspace at a multiple of {}, not {:#x}",
                              bytes, kWorkspaceAlignment, arguments_.workspace);
    }
    for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.storage != Storage::kWorkspace) continue;
      frame_.addresses[id] = arguments_.workspace + frame_.sizes[buffer.workspace_offset];
    }
    return absl::OkStatus();
  }

  absl::Status perform(const Launch& launch) {
    const int64_t blocks = frame_.sizes[launch.blocks];
    if (blocks == 0) return absl::OkStatus();
    if (blocks < 0 || blocks > kMaxBlocks) return out_of_range("no grid has {} blocks", blocks);
    return queue_.launch(launch, static_cast<uint32_t>(blocks), frame_);
  }

  absl::Status perform(const Choice& choice) {
    for (const Choice::Variant& variant : choice.variants) {
      if (frame_.sizes[variant.guard] >= 0) return perform(variant.launch);
    }
    return perform(choice.otherwise);
  }

  absl::Status perform(const Memset& fill) {
    const int64_t count = frame_.sizes[fill.count];
    if (count < 0) return out_of_range("cannot fill {} elements", count);
    return count == 0 ? absl::OkStatus() : queue_.fill(fill, frame_);
  }

  absl::Status perform(const Memcpy& copy) {
    const int64_t bytes = frame_.sizes[copy.bytes];
    if (bytes < 0) return out_of_range("cannot copy {} bytes", bytes);
    return bytes == 0 ? absl::OkStatus() : queue_.copy(copy, frame_);
  }

  absl::Status perform(const MatrixProduct& product) {
    KFUSE_ASSIGN_OR_RETURN(const Gemm gemm, bind_product(plan_, product, frame_.sizes));
    return gemm.result_bytes() == 0 ? absl::OkStatus() : queue_.multiply(product, gemm, frame_);
  }

  absl::Status perform(const Host& host) {
    std::vector<Tensor> operands;
    for (const Window& window : host.operands) {
      KFUSE_ASSIGN_OR_RETURN(operands.emplace_back(), download(window));
    }
    KFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                           host.program->evaluate(operands, arguments_.symbols));
    for (size_t i = 0; i < results.size(); ++i) {
      KFUSE_RETURN_IF_ERROR(upload(results[i], host.results[i]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> download(const Window& window) {
    const DType dtype = plan_.buffers[window.buffer].dtype;
    KFUSE_ASSIGN_OR_RETURN(const TensorLayout layout,
                           evaluate_layout(dtype, window.shape, window.strides, frame_.sizes));
    if (layout.bytes == 0) return gather({}, layout);
    const int64_t offset = frame_.sizes[window.offset] * bytes_of(dtype);
    KFUSE_ASSIGN_OR_RETURN(const std::string bytes,
                           queue_.download(window.buffer, offset, layout.bytes, frame_));
    return gather(bytes, layout);
  }

  absl::Status upload(const Tensor& value, BufferId id) {
    const Buffer& buffer = plan_.buffers[id];
    KFUSE_ASSIGN_OR_RETURN(
        const TensorLayout layout,
        evaluate_layout(buffer.dtype, buffer.shape, buffer.strides, frame_.sizes));
    if (value.dtype != layout.dtype || value.shape != layout.shape) {
      return invalid_argument("its result does not fit {}", describe_buffer(plan_, id));
    }
    return layout.bytes == 0 ? absl::OkStatus() : queue_.upload(id, scatter(value, layout), frame_);
  }

  absl::Status perform(const External& external) {
    const std::span<TensorView> views = view_tensors(external);
    const std::span<TensorView> operands = views.first(external.operands.size());
    const std::span<TensorView> results = views.last(external.results.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      KFUSE_RETURN_IF_ERROR(queue_.lend(external.operands[i].buffer, operands[i], frame_));
    }
    const absl::Status status =
        arguments_.framework->perform({step_, frame_.sizes, operands, results});
    if (!status.ok()) return with_context(status, quote(external.op));
    for (size_t i = 0; i < results.size(); ++i) {
      KFUSE_RETURN_IF_ERROR(place(external.results[i], results[i].address));
    }
    return absl::OkStatus();
  }

  // The operands, then the results.
  std::span<TensorView> view_tensors(const External& external) {
    size_t rank_sum = 0;
    for (const Window& operand : external.operands) rank_sum += operand.shape.size();
    for (const BufferId id : external.results) rank_sum += plan_.buffers[id].shape.size();
    scratch_.axes.resize(2 * rank_sum);
    int64_t* next = scratch_.axes.data();
    const auto evaluate = [&](std::span<const SizeId> ids) {
      const std::span<const int64_t> values(next, ids.size());
      for (const SizeId id : ids) *next++ = frame_.sizes[id];
      return values;
    };

    scratch_.views.clear();
    for (const Window& operand : external.operands) {
      const DType dtype = plan_.buffers[operand.buffer].dtype;
      const Address offset = static_cast<Address>(frame_.sizes[operand.offset]) * bytes_of(dtype);
      scratch_.views.push_back({dtype, evaluate(operand.shape), evaluate(operand.strides),
                                frame_.addresses[operand.buffer] + offset});
    }
    for (const BufferId id : external.results) {
      const Buffer& buffer = plan_.buffers[id];
      scratch_.views.push_back({buffer.dtype, evaluate(buffer.shape), evaluate(buffer.strides)});
    }
    return scratch_.views;
  }

  const Plan& plan_;
  const RunArguments& arguments_;
  Queue& queue_;
  Scratch& scratch_;
  Frame& frame_;
  const bool is_allocating_;
  uint32_t step_ = 0;
};

size_t align_constant(size_t offset) {
  return (offset + kConstantAlignment - 1) / kConstantAlignment * kConstantAlignment;
}

}  // namespace

absl::StatusOr<Constants> load_constants(const Plan& plan, const Device& device) {
  Constants constants{.addresses = std::vector<Address>(plan.buffers.size())};
  std::string image;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (plan.buffers[id].storage != Storage::kConstant) continue;
    image.resize(align_constant(image.size()));
    constants.addresses[id] = image.size();
    image += plan.buffers[id].data;
  }
  if (image.empty()) return constants;
  KFUSE_ASSIGN_OR_RETURN(constants.memory, device.allocate(std::ssize(image)));
  KFUSE_RETURN_IF_ERROR(constants.memory->write(0, image));
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (plan.buffers[id].storage != Storage::kConstant) continue;
    constants.addresses[id] += constants.memory->address();
  }
  return constants;
}

absl::Status perform_steps(const Plan& plan, const Constants& constants,
                           const RunArguments& arguments, Queue& queue) {
  thread_local std::vector<Scratch> spares;
  Scratch scratch;
  if (!spares.empty()) {
    scratch = std::move(spares.back());
    spares.pop_back();
  }
  absl::Status status = Run(plan, arguments, queue, scratch).perform_all(constants);
  spares.push_back(std::move(scratch));
  return status;
}

}  // namespace kfuse::runtime
