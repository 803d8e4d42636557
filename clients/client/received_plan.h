// A plan's bytes, opened, and how the client came by them.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "clients/client/tuning.h"
#include "clients/runtime/plan.h"

namespace kfuse {

namespace v1 {
class CompileResponse;
}

// Immutable, so threads and handles share it.
struct ReceivedPlan {
  std::string bytes;
  std::shared_ptr<const runtime::Plan> plan;
  // A plan that was fetched, or read from a file, is a hit: nothing was compiled for it.
  bool cache_hit = true;
  uint32_t nvrtc_compiles = 0;
  std::optional<Tuning> tuning;

  // What summary_json gives for the plan, and then "tuning" if it was asked for.
  absl::StatusOr<nlohmann::ordered_json> summary() const;
};

using SharedPlan = std::shared_ptr<const ReceivedPlan>;

// These fail as runtime::Plan::open does.
absl::StatusOr<SharedPlan> receive_plan(std::string bytes);
absl::StatusOr<SharedPlan> receive_plan(v1::CompileResponse response,
                                        std::optional<Tuning> tuning = std::nullopt);

}  // namespace kfuse
