// Resolves the names in one kernel, and gives its registers slots and its variables addresses.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <string_view>

#include "clients/sim/program.h"

namespace kfuse::sim {

// What a name stands for: a declaration, and which register of it if it declares a run of them.
struct Symbol {
  const Declaration* declaration;
  uint64_t index = 0;
};

// The names and labels of one body. It must not outlive its parent or its declarations.
class Scope {
 public:
  Scope(const Scope* parent, std::span<const Declaration> declarations);

  void bind(std::string_view name, const Declaration& declaration) { names_[name] = &declaration; }
  void bind_label(std::string_view name, uint32_t label) { labels_[name] = label; }

  std::optional<Symbol> find(std::string_view name) const;
  std::optional<uint32_t> find_label(std::string_view name) const;

 private:
  const Scope* parent_;
  absl::flat_hash_map<std::string_view, const Declaration*> names_;
  absl::flat_hash_map<std::string_view, const Declaration*> runs_;
  absl::flat_hash_map<std::string_view, uint32_t> labels_;
};

// Allots a kernel's storage at first use. No function is recursive, so all calls to one can share
// its registers and variables.
class KernelStorage {
 public:
  explicit KernelStorage(Kernel& kernel) : kernel_(kernel) {}

  Slot register_slot(Symbol symbol);
  Slot literal_slot(uint64_t bits);
  // A temporary holds a value that passes between the parts of one PTX instruction.
  Slot temporary_slot(size_t index);
  Slot carry_slot() { return slot_for(carry_); }

  // Call before any other variable is placed.
  absl::Status add_kernel_parameter(const Declaration& parameter);
  absl::StatusOr<uint64_t> address_of(const Declaration& variable);

 private:
  Slot slot_for(Slot& known);
  absl::StatusOr<uint64_t> place(const Declaration& declaration, Storage storage);

  Kernel& kernel_;
  absl::flat_hash_map<std::pair<const Declaration*, uint64_t>, Slot> registers_;
  absl::flat_hash_map<uint64_t, Slot> literals_;
  absl::flat_hash_map<size_t, Slot> temporaries_;
  Slot carry_ = kSink;
  absl::flat_hash_map<const Declaration*, uint64_t> addresses_;
  uint32_t constant_bytes_ = 0;
};

}  // namespace kfuse::sim
