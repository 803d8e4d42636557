#include "clients/client/received_plan.h"

#include <nlohmann/json.hpp>

#include "clients/client/client.h"
#include "kfuse/v1/plan.pb.h"
#include "kfuse/v1/service.pb.h"
#include "proto/plan_format.h"
#include "support/status.h"

namespace kfuse {
namespace {

absl::StatusOr<SharedPlan> opened(ReceivedPlan received) {
  KFUSE_ASSIGN_OR_RETURN(received.plan, runtime::Plan::open(received.bytes));
  return std::make_shared<const ReceivedPlan>(std::move(received));
}

}  // namespace

absl::StatusOr<nlohmann::ordered_json> ReceivedPlan::summary() const {
  KFUSE_ASSIGN_OR_RETURN(const v1::Plan message, open_plan(bytes));
  return summary_json(message, cache_hit, nvrtc_compiles);
}

absl::StatusOr<SharedPlan> receive_plan(std::string bytes) {
  return opened({.bytes = std::move(bytes)});
}

absl::StatusOr<SharedPlan> receive_plan(v1::CompileResponse response) {
  return opened({.bytes = std::move(*response.mutable_plan()),
                 .cache_hit = response.cache_hit(),
                 .nvrtc_compiles = response.nvrtc_compiles()});
}

}  // namespace kfuse
