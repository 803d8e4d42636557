#include "clients/torch/program.h"

#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "support/status.h"

namespace kfuse::torch {
namespace {

absl::StatusOr<Signature> read_signature(const nlohmann::json& given) {
  Signature signature{.name = given.at("name"),
                      .overload = given.at("overload"),
                      .gives_tensor = given.at("gives_tensor"),
                      .takes_opaque_values = given.at("takes_opaque_values")};
  for (const nlohmann::json& each : given.at("parameters")) {
    signature.parameters.push_back({each.at("name"), each.at("type")});
    if (!each.contains("default")) continue;
    v1::Attribute& value = signature.parameters.back().default_value.emplace();
    if (!google::protobuf::util::JsonStringToMessage(each["default"].dump(), &value).ok()) {
      return invalid_argument("{} has a default that is no attribute", signature.name);
    }
  }
  return signature;
}

bool has_opaque_values(const runtime::Plan& plan, const runtime::External& step) {
  const auto is_opaque = [&](runtime::BufferId id) { return plan.buffers[id].is_opaque(); };
  return std::ranges::any_of(step.results, is_opaque) ||
         std::ranges::any_of(step.operands, is_opaque, &runtime::Window::buffer);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> make_program(const runtime::Executable& executable,
                                                      v1::Plan message,
                                                      const nlohmann::json& interface) {
  const runtime::Plan& plan = executable.plan();
  const int gpu = interface.at("gpu");
  message.clear_kernels();
  for (v1::Buffer& buffer : *message.mutable_buffers()) buffer.clear_data();
  auto program = std::make_unique<Program>(
      &executable, Place{gpu < 0 ? aten().cpu : aten().cuda, gpu}, std::move(message));

  const nlohmann::json& inputs = interface.at("inputs");
  if (inputs.size() != plan.inputs.size()) return invalid_argument("the plan is another graph's");
  for (size_t k = 0; k < inputs.size(); ++k) {
    program->inputs[plan.inputs[k]] = {inputs[k].at("position"), inputs[k].at("is_dropped")};
  }
  for (const auto& [op, signature] : interface.at("signatures").items()) {
    KFUSE_ASSIGN_OR_RETURN(program->signatures[op], read_signature(signature));
  }
  const Enumerators enumerators = interface.at("enumerators");
  for (int k = 0; k < std::ssize(plan.steps); ++k) {
    Program::Step& step = program->steps.emplace_back();
    const auto* external = std::get_if<runtime::External>(&plan.steps[k].action);
    if (external == nullptr || !program->signatures.contains(external->op)) continue;
    const Signature& signature = program->signatures.at(external->op);
    if (signature.takes_opaque_values || !has_opaque_values(plan, *external)) {
      step.call = NativeCall::bind(program->message.steps(k).external(), signature, enumerators,
                                   program->place);
    }
  }
  return program;
}

}  // namespace kfuse::torch
