// `kfuse run`: takes a graph or a plan, and runs it on a device or on the host.
#include "clients/cli/arguments.h"
#include "clients/cli/commands.h"
#include "clients/cli/plans.h"
#include "clients/cli/report.h"
#include "clients/formats/npy.h"
#include "clients/session/session.h"
#include "compiler/dialects/convert.h"
#include "compiler/dialects/unnamed_sizes.h"
#include "compiler/reference/evaluate.h"
#include "compiler/reference/expect.h"
#include "support/files.h"
#include "support/matches.h"
#include "support/status.h"

namespace kfuse::cli {
namespace {

absl::StatusOr<std::unique_ptr<runtime::Device>> chosen_device(const Flags& flags) {
  auto device = runtime::open_device(flags.device);
  if (device.ok()) return device;
  return absl::Status(
      device.status().code(),
      fmt::format("{}; --device sim and --device host need no GPU", message_of(device.status())));
}

// The unfused graph that the host evaluates, specialised as a session's is.
absl::StatusOr<Graph> graph_for_host(const formats::Model& model, const Arguments& arguments) {
  const runtime::HostViews inputs(arguments.inputs);
  KFUSE_ASSIGN_OR_RETURN(const RunFacts facts, facts_of(model, inputs.views(), arguments.symbols));
  Graph graph;
  const auto convert_here = [&](const v1::Graph& message) {
    KFUSE_ASSIGN_OR_RETURN(const SourceGraph source, read_graph(message));
    KFUSE_ASSIGN_OR_RETURN(graph, convert(source));
    return absl::OkStatus();
  };
  KFUSE_RETURN_IF_ERROR(compile_most_general(model.graph, facts, convert_here).status());
  return graph;
}

absl::Status report_plan(const ReceivedPlan& received, const runtime::Simulation& simulation,
                         RunReport& report) {
  KFUSE_ASSIGN_OR_RETURN(report.summary, received.summary());
  if (report.device != "sim") return absl::OkStatus();
  const runtime::Plan& plan = *received.plan;
  SimCounters& counters = report.counters.emplace(SimCounters{simulation.counters});
  for (const runtime::BufferId id : plan.inputs) counters.inputs.push_back(simulation.traffic[id]);
  for (const runtime::BufferId id : plan.outputs) {
    counters.outputs.push_back(simulation.traffic[id]);
  }
  return absl::OkStatus();
}

absl::Status run_in_session(formats::Model model, const Arguments& arguments, const Flags& flags,
                            RunReport& report) {
  runtime::Simulation simulation;
  runtime::TensorRunOptions options{.simulation = &simulation};
  // The arguments have only the unnamed sizes that differ, and the inputs show them all.
  if (!model.graph.unnamed_sizes()) options.symbols = arguments.symbols;
  KFUSE_ASSIGN_OR_RETURN(auto device, chosen_device(flags));
  Session session(std::move(model), std::move(device), std::make_shared<Client>(flags.server),
                  request_from(flags));
  const runtime::HostViews inputs(arguments.inputs);
  KFUSE_ASSIGN_OR_RETURN(report.outputs, session.run(inputs.views(), options));
  KFUSE_ASSIGN_OR_RETURN(const SharedPlan plan, session.plan_for(inputs.views(), options.symbols));
  return report_plan(*plan, simulation, report);
}

absl::Status check_against_host(const Graph& graph, const Arguments& arguments, RunReport& report) {
  KFUSE_ASSIGN_OR_RETURN(const auto expected,
                         expect_outputs(graph, arguments.inputs, arguments.symbols));
  for (size_t k = 0; k < expected.size(); ++k) {
    const absl::Status status = check_matches(report.outputs[k], expected[k]);
    if (status.ok()) continue;
    return failed_precondition("output {} does not match the host's {}",
                               quote(report.signature.outputs[k]), message_of(status));
  }
  report.checked = true;
  return absl::OkStatus();
}

absl::StatusOr<RunReport> run_model(formats::Model model, const Flags& flags) {
  // Random inputs must have equal sizes where the ops need that, which a server does not tell.
  formats::Model unified = model;
  KFUSE_RETURN_IF_ERROR(unify_unnamed_sizes(unified.graph));
  RunReport report{flags.device};
  KFUSE_ASSIGN_OR_RETURN(report.signature, signature_of(unified));
  KFUSE_ASSIGN_OR_RETURN(const Arguments arguments,
                         gather_arguments(report.signature, model.weights, flags));
  // The weights are among the arguments now, since --input may replace one.
  model.weights.clear();
  unified.weights.clear();

  const bool is_on_host = flags.device == "host";
  if (!is_on_host)
    KFUSE_RETURN_IF_ERROR(run_in_session(std::move(model), arguments, flags, report));
  if (!is_on_host && !flags.check) return report;
  KFUSE_ASSIGN_OR_RETURN(const Graph graph, graph_for_host(unified, arguments));
  if (is_on_host) {
    KFUSE_ASSIGN_OR_RETURN(report.outputs,
                           evaluate_graph(graph, arguments.inputs, arguments.symbols));
  }
  if (flags.check) KFUSE_RETURN_IF_ERROR(check_against_host(graph, arguments, report));
  return report;
}

absl::StatusOr<RunReport> run_plan(const ReceivedPlan& received, const Flags& flags) {
  if (flags.device == "host" || flags.check || !flags.arch.empty() || !flags.numerics.empty() ||
      !flags.places.empty() || !flags.cuda_version.empty()) {
    return invalid_argument(
        "--device host, --check, --arch, --cuda-version, --numerics and --places need a graph, not "
        "a plan");
  }
  RunReport report{.device = flags.device, .signature = signature_of(received.plan)};
  KFUSE_ASSIGN_OR_RETURN(const Arguments arguments, gather_arguments(report.signature, {}, flags));
  KFUSE_ASSIGN_OR_RETURN(const auto device, chosen_device(flags));
  runtime::Simulation simulation;
  KFUSE_ASSIGN_OR_RETURN(report.outputs,
                         runtime::run_on_tensors(*device, received.plan, arguments.inputs,
                                                 {arguments.symbols, &simulation}));
  KFUSE_RETURN_IF_ERROR(report_plan(received, simulation, report));
  return report;
}

// A plan is known by its checksum, whatever its file is called.
absl::StatusOr<RunReport> run_file(const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(flags.file));
  const absl::StatusOr<SharedPlan> plan = receive_plan(bytes);
  if (plan.ok()) return run_plan(**plan, flags);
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
