// `kfuse tune`: compiles a graph with the schedules that are fastest on a GPU of this host.
#include "clients/cli/arguments.h"
#include "clients/cli/commands.h"
#include "clients/cli/plans.h"
#include "clients/client/client.h"
#include "clients/client/device_request.h"
#include "support/status.h"

namespace kfuse::cli {

absl::Status tune_command(const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(formats::Model model, formats::read_model(flags.file));
  KFUSE_RETURN_IF_ERROR(hint_symbols(model.graph, flags));
  KFUSE_ASSIGN_OR_RETURN(const auto device, runtime::open_device(flags.device));
  KFUSE_RETURN_IF_ERROR(device->model().status());
  v1::CompileRequest request = request_from(flags);
  describe_device(*device, request);
  *request.mutable_graph() = std::move(model.graph);
  Tuning tuning;
  KFUSE_ASSIGN_OR_RETURN(v1::CompileResponse response,
                         Client(flags.server).tune(std::move(request), *device, tuning));
  KFUSE_RETURN_IF_ERROR(with_context(tuning.obstacle, "not every kernel was tuned"));
  KFUSE_ASSIGN_OR_RETURN(const SharedPlan plan,
                         receive_plan(std::move(response), std::move(tuning)));
  return deliver(*plan, flags);
}

}  // namespace kfuse::cli
