// `kfuse run`: takes a graph or a plan, and runs it on a device or on the host.
#include "clients/cli/arguments.h"
#include "clients/cli/commands.h"
#include "clients/cli/report.h"
#include "clients/formats/npy.h"
#include "clients/runtime/tensor_run.h"
#include "compiler/dialects/convert.h"
#include "compiler/reference/evaluate.h"
#include "compiler/reference/expect.h"
#include "support/files.h"
#include "support/matches.h"
#include "support/status.h"

namespace kfuse::cli {
namespace {

using PlanPtr = std::shared_ptr<const runtime::Plan>;

absl::StatusOr<std::unique_ptr<runtime::Device>> chosen_device(const Flags& flags) {
  auto device = runtime::open_device(flags.device);
  if (device.ok()) return device;
  return absl::Status(
      device.status().code(),
      fmt::format("{}; --device sim and --device host need no GPU", message_of(device.status())));
}

absl::StatusOr<std::vector<Tensor>> run_on_host(const v1::Graph& message,
                                                const Arguments& arguments) {
  KFUSE_ASSIGN_OR_RETURN(const SourceGraph source, read_graph(message));
  KFUSE_ASSIGN_OR_RETURN(const Graph graph, convert(source));
  return evaluate_graph(graph, arguments.inputs, arguments.symbols);
}

absl::Status run_on_device(const runtime::Device& device, const PlanPtr& plan,
                           const Arguments& arguments, RunReport& report) {
  runtime::Simulation simulation;
  KFUSE_ASSIGN_OR_RETURN(report.outputs, runtime::run_on_tensors(device, plan, arguments.inputs,
                                                                 {arguments.symbols, &simulation}));
  if (report.device != "sim") return absl::OkStatus();
  SimCounters& counters = report.counters.emplace(SimCounters{simulation.counters});
  for (const runtime::BufferId id : plan->inputs) counters.inputs.push_back(simulation.traffic[id]);
  for (const runtime::BufferId id : plan->outputs)
    counters.outputs.push_back(simulation.traffic[id]);
  return absl::OkStatus();
}

absl::Status check_against_host(const v1::Graph& graph, const Arguments& arguments,
                                RunReport& report) {
  KFUSE_ASSIGN_OR_RETURN(const SourceGraph source, read_graph(graph));
  KFUSE_ASSIGN_OR_RETURN(const Graph converted, convert(source));
  KFUSE_ASSIGN_OR_RETURN(const auto expected,
                         expect_outputs(converted, arguments.inputs, arguments.symbols));
  for (size_t k = 0; k < expected.size(); ++k) {
    const absl::Status status = check_matches(report.outputs[k], expected[k]);
    if (status.ok()) continue;
    return failed_precondition("output {} does not match the host's {}",
                               quote(report.signature.outputs[k]), message_of(status));
  }
  report.checked = true;
  return absl::OkStatus();
}

// A graph may be right only for some sizes, as where an image is halved, doubled and added to
// itself. It is then compiled for those of this run.
void fix_symbols_if_refused(v1::Graph& graph, std::span<const int64_t> values) {
  if (values.empty()) return;
  const absl::StatusOr<SourceGraph> source = read_graph(graph);
  if (!source.ok() || !absl::IsUnimplemented(convert_each_op(*source).status())) return;
  for (int k = 0; k < graph.symbols_size(); ++k) {
    graph.mutable_symbols(k)->set_min(values[k]);
    graph.mutable_symbols(k)->set_max(values[k]);
  }
}

absl::StatusOr<RunReport> run_model(formats::Model model, const Flags& flags) {
  RunReport report{flags.device};
  KFUSE_ASSIGN_OR_RETURN(report.signature, signature_of(model.graph));
  KFUSE_ASSIGN_OR_RETURN(const Arguments arguments,
                         gather_arguments(report.signature, model.weights, flags));
  fix_symbols_if_refused(model.graph, arguments.symbols);
  if (flags.device == "host") {
    KFUSE_ASSIGN_OR_RETURN(report.outputs, run_on_host(model.graph, arguments));
  } else {
    KFUSE_ASSIGN_OR_RETURN(const auto device, chosen_device(flags));
    KFUSE_ASSIGN_OR_RETURN(
        report.plan, compile_graph(model.graph, flags, device->arch(), device->cuda_version()));
    KFUSE_ASSIGN_OR_RETURN(const PlanPtr plan, runtime::Plan::open(report.plan->bytes));
    KFUSE_RETURN_IF_ERROR(run_on_device(*device, plan, arguments, report));
  }
  if (flags.check) KFUSE_RETURN_IF_ERROR(check_against_host(model.graph, arguments, report));
  return report;
}

absl::StatusOr<RunReport> run_plan(ReceivedPlan received, const Flags& flags) {
  if (flags.device == "host" || flags.check || !flags.arch.empty() || !flags.numerics.empty() ||
      !flags.places.empty() || !flags.cuda_version.empty()) {
    return invalid_argument(
        "--device host, --check, --arch, --cuda-version, --numerics and --places need a graph, not "
        "a plan");
  }
  KFUSE_ASSIGN_OR_RETURN(const PlanPtr plan, runtime::Plan::open(received.bytes));
  RunReport report{
      .device = flags.device, .signature = signature_of(plan), .plan = std::move(received)};
  KFUSE_ASSIGN_OR_RETURN(const Arguments arguments, gather_arguments(report.signature, {}, flags));
  KFUSE_ASSIGN_OR_RETURN(const auto device, chosen_device(flags));
  KFUSE_RETURN_IF_ERROR(run_on_device(*device, plan, arguments, report));
  return report;
}

// A plan is known by its checksum, whatever its file is called.
absl::StatusOr<RunReport> run_file(const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(flags.file));
  absl::StatusOr<ReceivedPlan> plan = ReceivedPlan::open(bytes);
  if (plan.ok()) return run_plan(*std::move(plan), flags);
  if (!absl::IsDataLoss(plan.status()))
    return with_context(plan.status(), quote(flags.file.native()));
  if (!formats::has_model_extension(flags.file)) {
    return data_loss("{}: {}; and a graph's file name ends in {}", quote(flags.file.native()),
                     message_of(plan.status()), formats::kModelExtensions);
  }
  KFUSE_ASSIGN_OR_RETURN(formats::Model model, formats::parse_model(bytes, flags.file));
  return run_model(std::move(model), flags);
}

absl::Status write_outputs(const RunReport& report, const std::filesystem::path& folder) {
  KFUSE_RETURN_IF_ERROR(make_folder(folder));
  for (size_t k = 0; k < report.outputs.size(); ++k) {
    KFUSE_RETURN_IF_ERROR(write_file(file_for_name(folder, report.signature.outputs[k], ".npy"),
                                     formats::format_npy(report.outputs[k])));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status run_command(const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const RunReport report, run_file(flags));
  if (!flags.output_dir.empty()) KFUSE_RETURN_IF_ERROR(write_outputs(report, flags.output_dir));
  fmt::print("{}", flags.json ? to_json_text(report) : to_text(report));
  return absl::OkStatus();
}

}  // namespace kfuse::cli
