#include "clients/sim/symbols.h"

#include <algorithm>
#include <charconv>

#include "clients/sim/parser.h"
#include "support/status.h"

namespace kfuse::sim {
namespace {

// Shared memory is addressed with 32 bits, which hold this many windows.
constexpr size_t kMaxSharedIndex = (size_t{1} << (32 - kVariableWindowBits)) - 2;

Storage storage_of(const Declaration& declaration) {
  switch (declaration.space) {
    case Space::kShared: return declaration.size == 0 ? Storage::kDynamicShared : Storage::kShared;
    case Space::kLocal:
    case Space::kParam: return Storage::kPrivate;
    default: return Storage::kConstant;
  }
}

// Grows a storage of `bytes` by a variable, and gives the variable's offset.
absl::StatusOr<uint32_t> append_variable(uint32_t& bytes, const Declaration& declaration) {
  const uint32_t alignment = declaration.alignment;
  const uint32_t offset = (bytes + alignment - 1) / alignment * alignment;
  if (offset + declaration.size > kMaxVariableBytes) {
    return invalid_argument("{} takes its state space past {} bytes", quote(declaration.name),
                            kMaxVariableBytes);
  }
  bytes = offset + declaration.size;
  return offset;
}

}  // namespace

Scope::Scope(const Scope* parent, std::span<const Declaration> declarations) : parent_(parent) {
  for (const Declaration& declaration : declarations) {
    (declaration.run_length == 0 ? names_ : runs_)[declaration.name] = &declaration;
  }
}

std::optional<Symbol> Scope::find(std::string_view name) const {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  uint64_t index = UINT64_MAX;
  std::from_chars(name.data() + stem.size(), name.data() + name.size(), index);
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const auto found = scope->names_.find(name); found != scope->names_.end()) {
      return Symbol{found->second};
    }
    const auto run = scope->runs_.find(stem);
    if (run != scope->runs_.end() && index < run->second->run_length) {
      return Symbol{run->second, index};
    }
  }
  return std::nullopt;
}

std::optional<uint32_t> Scope::find_label(std::string_view name) const {
  if (const auto found = labels_.find(name); found != labels_.end()) return found->second;
  return parent_ != nullptr ? parent_->find_label(name) : std::nullopt;
}

Slot KernelStorage::slot_for(Slot& known) {
  if (known == kSink) known = kernel_.slot_count++;
  return known;
}

Slot KernelStorage::register_slot(Symbol symbol) {
  return slot_for(registers_[{symbol.declaration, symbol.index}]);
}

Slot KernelStorage::literal_slot(uint64_t bits) {
  Slot& slot = literals_[bits];
  if (slot == kSink) kernel_.literals.emplace_back(slot_for(slot), bits);
  return slot;
}

Slot KernelStorage::temporary_slot(size_t index) { return slot_for(temporaries_[index]); }

absl::Status KernelStorage::add_kernel_parameter(const Declaration& parameter) {
  ++kernel_.parameter_count;
  return place(parameter, Storage::kArgument).status();
}

absl::StatusOr<uint64_t> KernelStorage::address_of(const Declaration& variable) {
  if (const auto found = addresses_.find(&variable); found != addresses_.end()) {
    return found->second;
  }
  if (variable.space == Space::kShared && kernel_.variables.size() > kMaxSharedIndex) {
    return unimplemented("{} follows more than {} variables", quote(variable.name),
                         kMaxSharedIndex);
  }
  return place(variable, storage_of(variable));
}

absl::StatusOr<uint64_t> KernelStorage::place(const Declaration& declaration, Storage storage) {
  uint32_t& bytes = storage == Storage::kConstant   ? constant_bytes_
                    : storage == Storage::kArgument ? kernel_.argument_bytes
                    : storage == Storage::kPrivate  ? kernel_.private_bytes
                                                    : kernel_.shared_bytes;
  uint32_t offset = 0;
  if (storage != Storage::kDynamicShared) {
    KFUSE_ASSIGN_OR_RETURN(offset, append_variable(bytes, declaration));
  }
  if (storage == Storage::kConstant) {
    kernel_.constant_data.resize(bytes);
    std::ranges::copy(declaration.initializer, kernel_.constant_data.begin() + offset);
  }
  kernel_.variables.push_back(
      {std::string(declaration.name), declaration.space, storage, offset, declaration.size});
  return addresses_[&declaration] =
             variable_address(kernel_.variables.size() - 1, kernel_.variables.back());
}

}  // namespace kfuse::sim
