// Shorthand for the tests that look at a compiled program's steps.
#pragma once

#include <string>

#include "compiler/pipeline.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {

inline Program compiled(const Graph& graph) {
  StageTimes times;
  return value_of(compile(graph, {}, times));
}

// One letter a step: Kernel, memSet, memCpy or External.
inline std::string steps_of(const Graph& graph) {
  std::string letters;
  for (const Step& step : compiled(graph).steps) letters += "KSCE"[step.action.index()];
  return letters;
}

// The names of the external steps' ops, in order.
inline std::vector<std::string> calls_of(const Program& program) {
  std::vector<std::string> ops;
  for (const Step& step : program.steps) {
    if (const auto* call = std::get_if<ExternalStep>(&step.action)) {
      ops.push_back(program.graph[call->node].as<op::External>()->call->op);
    }
  }
  return ops;
}

// The one result of a framework's op.
inline Value external(ExternalCall call, const std::vector<Value>& operands, const Shape& shape) {
  Builder& b = operands[0].builder();
  call.operand_strides.resize(operands.size());
  Node step{op::External{std::make_shared<ExternalCall>(std::move(call))}, {kOpaque, {}}};
  for (const Value operand : operands) step.operands.push_back(operand.id());
  const NodeId id = b.add(std::move(step)).id();
  return b.add({op::Result{0, {row_major_strides(shape)}}, {operands[0].dtype(), shape}, {id}});
}

inline Value external(Value operand, bool has_effects = false, std::string op = "test.op") {
  return external({.op = std::move(op), .has_effects = has_effects}, {operand},
                  Shape(operand.shape()));
}

}  // namespace kfuse::testing
