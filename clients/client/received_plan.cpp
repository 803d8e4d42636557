#include "clients/client/received_plan.h"

#include <absl/strings/strip.h>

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

nlohmann::ordered_json tuning_json(const Tuning& tuning) {
  using Json = nlohmann::ordered_json;
  Json json = {{"timed", Json::array()}, {"obstacle", nullptr}};
  for (const std::vector<Tuning::Candidate>& kernel : tuning.timed) {
    Json& candidates = json["timed"].emplace_back(Json::array());
    for (const auto& [schedule, time] : kernel) {
      candidates.push_back({{"schedule", std::string(absl::StripSuffix(schedule, "\n"))},
                            {"nanoseconds", time.count()}});
    }
  }
  if (!tuning.obstacle.ok()) json["obstacle"] = message_of(tuning.obstacle);
  return json;
}

}  // namespace

absl::StatusOr<nlohmann::ordered_json> ReceivedPlan::summary() const {
  KFUSE_ASSIGN_OR_RETURN(const v1::Plan message, open_plan(bytes));
  nlohmann::ordered_json summary = summary_json(message, cache_hit, nvrtc_compiles);
  if (tuning) summary["tuning"] = tuning_json(*tuning);
  return summary;
}

absl::StatusOr<SharedPlan> receive_plan(std::string bytes) {
  return opened({.bytes = std::move(bytes)});
}

absl::StatusOr<SharedPlan> receive_plan(v1::CompileResponse response,
                                        std::optional<Tuning> tuning) {
  return opened({.bytes = std::move(*response.mutable_plan()),
                 .cache_hit = response.cache_hit(),
                 .nvrtc_compiles = response.nvrtc_compiles(),
                 .tuning = std::move(tuning)});
}

}  // namespace kfuse
