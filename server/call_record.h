// One call to the service: who made it, and what the log and the metrics learn of it.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <string>
#include <string_view>

#include "server/tenant.h"
#include "support/stage_times.h"

namespace kfuse {

struct CallRecord {
  std::string_view method;  // The name of the method, such as "compile".
  Tenant tenant;
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();

  std::string key;
  // "hit", "miss", or "merged" for a call that waited for another's compile.
  std::string_view cache;
  int nvrtc_compiles = 0;
  StageTimes times;

  absl::Status status;
  std::string peer;  // The caller is recorded only if the call failed.
};

}  // namespace kfuse
