// Prints, as JSON, what each step of a saved plan launches at the given values of its symbols. It
// leaves each kernel's PTX and cubin beside the plan. launches.py runs it.

#include <cstdio>
#include <nlohmann/json.hpp>

#include "clients/runtime/binding.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse::runtime {
namespace {

using Json = nlohmann::json;

constexpr int64_t kSectorBytes = 32;

const Launch* launch_of(const Step& step, const Binding& binding) {
  const auto* const choice = std::get_if<Choice>(&step.action);
  if (choice == nullptr) return std::get_if<Launch>(&step.action);
  for (const Choice::Variant& variant : choice->variants) {
    if (binding.sizes[variant.guard] >= 0) return &variant.launch;
  }
  return &choice->otherwise;
}

int64_t bulk_bytes_of(const Step& step, const Binding& binding) {
  if (const auto* const fill = std::get_if<Memset>(&step.action)) {
    return binding.sizes[fill->count] * fill->pattern_bytes;
  }
  const auto* const copy = std::get_if<Memcpy>(&step.action);
  return copy == nullptr ? 0 : 2 * binding.sizes[copy->bytes];
}

// Whatever an allocator gives starts a sector.
Json argument_json(const Plan& plan, const Binding& binding, const Launch::Argument& argument) {
  if (argument.kind == Launch::Argument::Kind::kSize) return binding.sizes[argument.id];
  if (argument.kind == Launch::Argument::Kind::kStatus) {
    return {{"name", "the status word"}, {"dtype", name_of(DType::kU32)}, {"bytes", 4}};
  }
  const Buffer& buffer = plan.buffers[argument.id];
  const bool shares_allocation = buffer.storage == Storage::kWorkspace && !buffer.is_acquired;
  return {
      {"name", describe_buffer(plan, argument.id)},
      {"dtype", name_of(buffer.dtype)},
      {"bytes", binding.layouts[argument.id].bytes},
      {"offset", shares_allocation ? binding.sizes[buffer.workspace_offset] % kSectorBytes : 0}};
}

Json launch_json(const Plan& plan, const Binding& binding, const Launch& launch) {
  Json arguments = Json::array();
  for (const Launch::Argument& argument : launch.arguments) {
    arguments.push_back(argument_json(plan, binding, argument));
  }
  return {{"kernel", plan.kernels[launch.kernel].name},
          {"blocks", binding.sizes[launch.blocks]},
          {"threads", launch.threads},
          {"dynamic_shared_bytes", launch.shared_bytes},
          {"arguments", arguments}};
}

absl::Status print_launches(std::span<char*> arguments) {
  if (arguments.empty()) return invalid_argument("usage: bench_plan_launches PLAN [SYMBOL...]");
  const std::filesystem::path path = arguments[0];
  KFUSE_ASSIGN_OR_RETURN(const std::string saved, read_file(path));
  KFUSE_ASSIGN_OR_RETURN(const auto plan, Plan::open(saved));
  std::vector<int64_t> symbols;
  for (const char* text : arguments.subspan(1)) symbols.push_back(std::stoll(text));
  KFUSE_ASSIGN_OR_RETURN(const Binding binding, bind_symbols(*plan, symbols));
  for (const Kernel& kernel : plan->kernels) {
    for (const auto& [extension, code] :
         {std::pair{".ptx", &kernel.ptx}, {".cubin", &kernel.cubin}}) {
      KFUSE_RETURN_IF_ERROR(
          write_file(file_for_name(path.parent_path(), kernel.name, extension), *code));
    }
  }
  Json launches = Json::object();
  int64_t bulk_bytes = 0;
  for (size_t k = 0; k < plan->steps.size(); ++k) {
    const Launch* const launch = launch_of(plan->steps[k], binding);
    if (launch != nullptr && binding.sizes[launch->blocks] > 0) {
      launches[fmt::to_string(k)] = launch_json(*plan, binding, *launch);
    }
    bulk_bytes += bulk_bytes_of(plan->steps[k], binding);
  }
  fmt::print("{}\n", Json{{"launches", launches}, {"bulk_bytes", bulk_bytes}}.dump());
  return absl::OkStatus();
}

}  // namespace
}  // namespace kfuse::runtime

int main(int argc, char** argv) try {
  const absl::Status status = kfuse::runtime::print_launches({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", kfuse::message_of(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
