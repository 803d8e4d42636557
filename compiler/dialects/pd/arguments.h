// Reads the arguments of Paddle's ops.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/dialects/dialect.h"

namespace kfuse::pd {

// A node's tensors, sorted into the slots of its op's signature. Every conversion starts with one:
//
//     const Slots in(call, {"X", "Y"});
//     call.define(0, in["X"] + in["Y"]);
//
// It also reads the attributes that any of Paddle's ops may carry.
class Slots {
 public:
  // By position, the last slot takes all the remaining inputs.
  Slots(Call& call, std::initializer_list<std::string_view> signature);

  // Each takes a name of the signature. A slot may be empty until it is asked for.
  Value operator[](std::string_view name) const;
  std::optional<Value> optional(std::string_view name) const;
  // A list has one tensor or more.
  std::vector<Value> list(std::string_view name) const;

 private:
  struct Slot {
    std::string_view name;
    std::vector<Value> tensors;
  };

  void fill_by_name(Call& call);
  void fill_by_position(const Call& call);
  const std::vector<Value>& find(std::string_view name) const;

  std::vector<Slot> slots_;
};

// An attribute that holds Paddle's number for an element type, or else a dtype.
DType dtype_attribute(Call& call, std::string_view name,
                      std::optional<DType> otherwise = std::nullopt);

// Refuses x unless it is a float.
Value require_float(const Call& call, Value x);
// Paddle promotes nothing, but a formula that widens its operands would hide a mismatch.
void require_one_dtype(std::span<const Value> tensors);

}  // namespace kfuse::pd
