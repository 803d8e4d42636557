#include "clients/runtime/verify.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "clients/runtime/host_program.h"
#include "support/status.h"

namespace kfuse::runtime {
namespace {

constexpr uint32_t kMaxThreads = 1024;

absl::Status check_index(std::string_view noun, int64_t index, size_t count) {
  if (static_cast<uint64_t>(index) < count) return absl::OkStatus();
  return invalid_argument("there is no {} {}", noun, index);
}

class Verifier {
 public:
  explicit Verifier(const Plan& plan) : plan_(plan), lives_(plan.buffers.size()) {
    std::ranges::transform(plan.buffers, lives_.begin(), [](const Buffer& buffer) {
      return buffer.storage == Storage::kExternal || buffer.is_acquired ? Life::kAwaited
                                                                        : Life::kLive;
    });
  }

  absl::Status check_plan() {
    KFUSE_RETURN_IF_ERROR(check_each("symbol", plan_.symbols));
    KFUSE_RETURN_IF_ERROR(check_each("size", plan_.sizes));
    KFUSE_RETURN_IF_ERROR(with_context(check_size(plan_.workspace_bytes), "the workspace"));
    KFUSE_RETURN_IF_ERROR(with_context(check_size(plan_.lasting_workspace_bytes), "the workspace"));
    KFUSE_RETURN_IF_ERROR(check_each("buffer", plan_.buffers));
    KFUSE_RETURN_IF_ERROR(check_interface());
    KFUSE_RETURN_IF_ERROR(check_each("kernel", plan_.kernels));
    KFUSE_RETURN_IF_ERROR(check_each("step", plan_.steps));
    for (const BufferId output : plan_.outputs) {
      KFUSE_RETURN_IF_ERROR(with_context(check_live(output), "at the end"));
    }
    return absl::OkStatus();
  }

 private:
  // How far a buffer's life has got, at the step that is being checked.
  enum class Life { kAwaited, kLive, kReleased };

  template <typename Item>
  absl::Status check_each(std::string_view noun, const std::vector<Item>& items) {
    for (size_t i = 0; i < items.size(); ++i) {
      const absl::Status status = check(items[i]);
      if (!status.ok()) return with_context(status, fmt::format("{} {}", noun, i));
    }
    return absl::OkStatus();
  }

  absl::Status check_size(SizeId id) const { return check_index("size", id, plan_.sizes.size()); }

  absl::Status check_buffer(BufferId id) const {
    return check_index("buffer", id, plan_.buffers.size());
  }

  absl::Status check_axes(std::span<const SizeId> shape, std::span<const SizeId> strides) const {
    if (shape.size() != strides.size()) {
      return invalid_argument("it has {} axes and {} strides", shape.size(), strides.size());
    }
    for (const SizeId id : shape) KFUSE_RETURN_IF_ERROR(check_size(id));
    for (const SizeId id : strides) KFUSE_RETURN_IF_ERROR(check_size(id));
    return absl::OkStatus();
  }

  absl::Status check_live(BufferId id) const {
    KFUSE_RETURN_IF_ERROR(check_buffer(id));
    if (lives_[id] == Life::kLive) return absl::OkStatus();
    return invalid_argument("{} has {}", describe_buffer(plan_, id),
                            lives_[id] == Life::kAwaited ? "not been made" : "been released");
  }

  absl::Status check_addressable(BufferId id) const {
    KFUSE_RETURN_IF_ERROR(check_live(id));
    if (plan_.buffers[id].dtype != DType::kOpaque) return absl::OkStatus();
    return invalid_argument("{} is opaque and has no address", describe_buffer(plan_, id));
  }

  absl::Status check_writable(BufferId id) const {
    KFUSE_RETURN_IF_ERROR(check_buffer(id));
    const Storage storage = plan_.buffers[id].storage;
    if (storage == Storage::kOutput || storage == Storage::kWorkspace) return check_live(id);
    return invalid_argument("{} may not be written", describe_buffer(plan_, id));
  }

  // Each INPUT buffer is one input, each OUTPUT buffer one output, and each UPDATED buffer both.
  absl::Status check_interface() const {
    std::vector<int> as_input(plan_.buffers.size());
    std::vector<int> as_output(plan_.buffers.size());
    for (const BufferId id : plan_.inputs) {
      KFUSE_RETURN_IF_ERROR(with_context(check_buffer(id), "the inputs"));
      ++as_input[id];
    }
    for (const BufferId id : plan_.outputs) {
      KFUSE_RETURN_IF_ERROR(with_context(check_buffer(id), "the outputs"));
      ++as_output[id];
    }
    for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
      const Storage storage = plan_.buffers[id].storage;
      const bool is_input = storage == Storage::kInput || storage == Storage::kUpdated;
      const bool is_output = storage == Storage::kOutput || storage == Storage::kUpdated ||
                             (storage == Storage::kExternal && as_output[id] > 0);
      if (as_input[id] != int{is_input} || as_output[id] != int{is_output}) {
        return invalid_argument(
            "buffer {}: its storage does not let it be {} inputs and {} outputs", id, as_input[id],
            as_output[id]);
      }
    }
    return absl::OkStatus();
  }

  static absl::Status check(const SymbolRange& range) {
    if (range.min >= 0 && range.min <= range.max) return absl::OkStatus();
    return invalid_argument("{} to {} is not a range of sizes", range.min, range.max);
  }

  absl::Status check(const Size& size) const {
    if (size.op == Size::Op::kConstant) return absl::OkStatus();
    if (size.op == Size::Op::kSymbol) {
      return check_index("symbol", size.value, plan_.symbols.size());
    }
    return check_index("earlier size", std::max(size.left, size.right), &size - plan_.sizes.data());
  }

  absl::Status check(const Buffer& buffer) const {
    KFUSE_RETURN_IF_ERROR(check_axes(buffer.shape, buffer.strides));
    if (!std::has_single_bit(buffer.alignment)) {
      return invalid_argument("its alignment, {}, is not a power of two", buffer.alignment);
    }
    const bool is_frameworks =
        buffer.storage == Storage::kInput || buffer.storage == Storage::kExternal;
    if (buffer.dtype == DType::kOpaque && (!is_frameworks || !buffer.shape.empty())) {
      return invalid_argument("an opaque value is an input or an external result, with no shape");
    }
    if (buffer.is_overwritten && !is_frameworks) {
      return invalid_argument("only an input or an external result is marked as overwritten");
    }
    const bool in_workspace = buffer.storage == Storage::kWorkspace;
    if ((in_workspace && buffer.alignment > kWorkspaceAlignment) ||
        (buffer.storage == Storage::kConstant && buffer.alignment > kConstantAlignment)) {
      return invalid_argument("its storage cannot be aligned to {} bytes", buffer.alignment);
    }
    return in_workspace ? check_size(buffer.workspace_offset) : absl::OkStatus();
  }

  absl::Status check(const Kernel& kernel) {
    if (!kernel_names_.insert(to_absl(kernel.name)).second) {
      return invalid_argument("its name, {}, is taken", quote(kernel.name));
    }
    return absl::OkStatus();
  }

  absl::Status check(const Step& step) {
    for (const BufferId id : step.acquires) {
      KFUSE_RETURN_IF_ERROR(check_buffer(id));
      if (std::exchange(lives_[id], Life::kLive) != Life::kAwaited || !check_writable(id).ok()) {
        return invalid_argument("{} cannot be acquired", describe_buffer(plan_, id));
      }
    }
    KFUSE_RETURN_IF_ERROR(
        std::visit([this](const auto& action) { return this->check(action); }, step.action));
    for (const BufferId id : step.releases) {
      KFUSE_RETURN_IF_ERROR(check_live(id));
      if (plan_.buffers[id].storage != Storage::kExternal) {
        return invalid_argument("{} cannot be released", describe_buffer(plan_, id));
      }
      lives_[id] = Life::kReleased;
    }
    for (const BufferId id : step.frees) {
      KFUSE_RETURN_IF_ERROR(check_live(id));
      if (plan_.buffers[id].storage != Storage::kInput && !plan_.buffers[id].is_acquired) {
        return invalid_argument("{} cannot be freed", describe_buffer(plan_, id));
      }
      lives_[id] = Life::kReleased;
    }
    return absl::OkStatus();
  }

  absl::Status check(const Launch& launch) const {
    KFUSE_RETURN_IF_ERROR(check_index("kernel", launch.kernel, plan_.kernels.size()));
    KFUSE_RETURN_IF_ERROR(check_size(launch.blocks));
    if (launch.threads == 0 || launch.threads > kMaxThreads) {
      return invalid_argument("a block cannot have {} threads", launch.threads);
    }
    if (launch.shared_bytes > INT32_MAX) {
      return invalid_argument("a block cannot have {} shared bytes", launch.shared_bytes);
    }
    if (launch.arguments.size() > kMaxArguments) {
      return invalid_argument("a kernel cannot take {} arguments", launch.arguments.size());
    }
    for (const auto [kind, id] : launch.arguments) {
      if (kind == Launch::Argument::Kind::kBuffer) KFUSE_RETURN_IF_ERROR(check_addressable(id));
      if (kind == Launch::Argument::Kind::kSize) KFUSE_RETURN_IF_ERROR(check_size(id));
    }
    return absl::OkStatus();
  }

  absl::Status check(const Choice& choice) {
    KFUSE_RETURN_IF_ERROR(check_each("variant", choice.variants));
    return check(choice.otherwise);
  }

  absl::Status check(const Choice::Variant& variant) const {
    KFUSE_RETURN_IF_ERROR(check_size(variant.guard));
    return check(variant.launch);
  }

  absl::Status check(const Memset& fill) const {
    KFUSE_RETURN_IF_ERROR(check_writable(fill.destination));
    if (fill.pattern_bytes != 1 && fill.pattern_bytes != 2 && fill.pattern_bytes != 4) {
      return invalid_argument("a pattern cannot have {} bytes", fill.pattern_bytes);
    }
    if (plan_.buffers[fill.destination].alignment < fill.pattern_bytes) {
      return invalid_argument("{} is not aligned for a pattern of {} bytes",
                              describe_buffer(plan_, fill.destination), fill.pattern_bytes);
    }
    return check_size(fill.count);
  }

  absl::Status check(const Memcpy& copy) const {
    KFUSE_RETURN_IF_ERROR(check_writable(copy.destination));
    KFUSE_RETURN_IF_ERROR(check_addressable(copy.source));
    if (copy.destination == copy.source) return invalid_argument("it copies a buffer onto itself");
    KFUSE_RETURN_IF_ERROR(check_size(copy.source_offset));
    return check_size(copy.bytes);
  }

  absl::Status check(const External& external) {
    KFUSE_RETURN_IF_ERROR(check_each("operand", external.operands));
    for (const BufferId id : external.results) {
      KFUSE_RETURN_IF_ERROR(check_buffer(id));
      if (plan_.buffers[id].storage != Storage::kExternal || lives_[id] != Life::kAwaited) {
        return invalid_argument("its result, {}, is not a new external buffer",
                                describe_buffer(plan_, id));
      }
      lives_[id] = Life::kLive;
    }
    return absl::OkStatus();
  }

  absl::Status check(const MatrixProduct& product) const {
    KFUSE_RETURN_IF_ERROR(check_writable(product.result));
    KFUSE_RETURN_IF_ERROR(check_writable(product.scratch));
    const Buffer& scratch = plan_.buffers[product.scratch];
    if (scratch.storage != Storage::kWorkspace || scratch.shape.size() != 1) {
      return invalid_argument("its scratch must be a vector in the workspace");
    }
    const DType result = plan_.buffers[product.result].dtype;
    for (const Window* operand : {&product.left, &product.right}) {
      KFUSE_RETURN_IF_ERROR(check(*operand));
      if (operand->shape.size() != 3) return invalid_argument("an operand must have 3 axes");
      if (operand->buffer == product.result) return invalid_argument("it overwrites an operand");
    }
    const DType left = plan_.buffers[product.left.buffer].dtype;
    const DType right = plan_.buffers[product.right.buffer].dtype;
    const bool widens = is_16_bit_float(left) && result == DType::kF32;
    const bool is_known = is_float(left) && !is_8_bit_float(left);
    if (is_known && left == right && (result == left || widens)) return absl::OkStatus();
    return invalid_argument("no library multiplies {} by {} to give {}", name_of(left),
                            name_of(right), name_of(result));
  }

  absl::Status check(const Host& host) {
    KFUSE_RETURN_IF_ERROR(check_each("operand", host.operands));
    for (const BufferId id : host.results) KFUSE_RETURN_IF_ERROR(check_writable(id));
    const std::optional<int> last = host.program->last_symbol();
    return last ? check_index("symbol", *last, plan_.symbols.size()) : absl::OkStatus();
  }

  absl::Status check(const Window& window) const {
    KFUSE_RETURN_IF_ERROR(check_live(window.buffer));
    KFUSE_RETURN_IF_ERROR(check_size(window.offset));
    return check_axes(window.shape, window.strides);
  }

  const Plan& plan_;
  std::vector<Life> lives_;
  absl::flat_hash_set<absl::string_view> kernel_names_;
};

}  // namespace

absl::Status verify(const Plan& plan) { return Verifier(plan).check_plan(); }

}  // namespace kfuse::runtime
