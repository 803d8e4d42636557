// A step that no generated kernel performs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/attribute.h"
#include "compiler/ir/shape.h"

namespace kfuse {

struct Graph;

// A contraction that was given to cuBLAS. Its one result is row-major.
struct MatrixProduct {
  bool allows_tf32 = false;
};

// A graph for the host evaluator, whose inputs and outputs are the step's operands and results.
struct HostGraph {
  std::shared_ptr<const Graph> graph;
};

// What kfuse can perform without the framework. Its results lie in the plan's own buffers.
using Builtin = std::variant<MatrixProduct, HostGraph>;

// A builtin, or else a framework's op that kfuse leaves to the framework.
struct ExternalCall {
  std::string op;
  Attributes attributes;
  // The strides that each operand was traced with, where the graph declares them.
  std::vector<std::optional<Strides>> operand_strides;
  bool has_effects = false;
  std::string reason;
  std::optional<Builtin> builtin;
  // A small change of an operand is known to make a small change of the results. Any other op may
  // be a comparison or a floor.
  bool is_smooth = false;
  bool donates_results = false;
  // What lies between the start of a collective and the wait for it hides its time.
  enum class Timing : uint8_t { kAny, kStarts, kWaits } timing = Timing::kAny;

  template <typename T>
  const T* as() const {
    return builtin ? std::get_if<T>(&*builtin) : nullptr;
  }
};

inline std::shared_ptr<const ExternalCall> builtin_call(Builtin builtin, size_t operand_count) {
  constexpr const char* kNames[] = {"matrix product", "host evaluator"};
  const bool is_smooth = !std::holds_alternative<HostGraph>(builtin);
  return std::make_shared<const ExternalCall>(
      ExternalCall{.op = kNames[builtin.index()],
                   .operand_strides = std::vector<std::optional<Strides>>(operand_count),
                   .reason = "no generated kernel was permitted, or was estimated to be faster",
                   .builtin = std::move(builtin),
                   .is_smooth = is_smooth});
}

}  // namespace kfuse
