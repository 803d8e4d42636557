// What the Python package is told of a plan.
#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "clients/runtime/binding.h"
#include "clients/torch/program.h"
#include "support/status.h"

namespace kfuse::torch {
namespace {

using nlohmann::json;

json position_of(const Program& program, runtime::BufferId id) {
  const auto input = program.inputs.find(id);
  return input == program.inputs.end() ? json() : json(input->second.position);
}

}  // namespace

absl::StatusOr<json> outline_of(const Program& program, std::span<const int64_t> symbols) {
  const runtime::Plan& plan = program.plan();
  KFUSE_ASSIGN_OR_RETURN(const runtime::Binding binding, runtime::bind_symbols(plan, symbols));
  const auto buffers = [&](const auto& ids) {
    json list = json::array();
    for (const int id : ids) {
      const v1::Buffer& buffer = program.message.buffers(id);
      list.push_back({{"storage", v1::Buffer::Storage_Name(buffer.storage())},
                      {"dtype", v1::DType_Name(buffer.dtype())},
                      {"shape", binding.layouts[id].shape},
                      {"strides", binding.layouts[id].strides},
                      {"position", position_of(program, id)},
                      {"overwritten", buffer.overwritten()}});
    }
    return list;
  };
  std::vector<runtime::BufferId> written;
  std::ranges::copy_if(plan.inputs, std::back_inserter(written), [&](runtime::BufferId id) {
    return plan.buffers[id].is_overwritten ||
           plan.buffers[id].storage == runtime::Storage::kUpdated;
  });
  json externals = json::array();
  for (const runtime::Step& step : plan.steps) {
    if (const auto* external = std::get_if<runtime::External>(&step.action)) {
      json shapes = json::array();
      for (const runtime::BufferId id : external->results)
        shapes.push_back(binding.layouts[id].shape);
      externals.push_back({{"op", external->op}, {"reason", external->reason}, {"shapes", shapes}});
    }
  }
  return json{{"outputs", buffers(plan.outputs)},
              {"written", buffers(written)},
              {"live_at_peak", buffers(program.message.live_at_peak())},
              {"externals", std::move(externals)}};
}

absl::StatusOr<json> outline_of_step(const Program& program, uint32_t step) {
  const runtime::Plan& plan = program.plan();
  const runtime::Step& whole = plan.steps.at(step);
  const auto& external = std::get<runtime::External>(whole.action);
  json operands = json::array();
  for (const runtime::Window& operand : external.operands) {
    const runtime::BufferId id = operand.buffer;
    const bool ends =
        std::ranges::count(whole.frees, id) + std::ranges::count(whole.releases, id) > 0;
    operands.push_back({{"buffer", id},
                        {"position", position_of(program, id)},
                        {"is_opaque", plan.buffers[id].is_opaque()},
                        {"ends", ends}});
  }
  json opaque_results = json::array();
  for (const runtime::BufferId id : external.results)
    opaque_results.push_back(plan.buffers[id].is_opaque());

  // The message goes as text, since a parser of JSON would make 0 of the -0 that protobuf writes.
  std::string message;
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  if (!google::protobuf::util::MessageToJsonString(
           program.message.steps(static_cast<int>(step)).external(), &message, options)
           .ok()) {
    return internal_error("step {} cannot be written as JSON", step);
  }
  return json{{"message", message}, {"operand_uses", operands}, {"opaque_results", opaque_results}};
}

}  // namespace kfuse::torch
