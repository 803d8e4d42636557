// Carries a purge to the memory and the disk of every host of a fleet.
#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "cache/cache.h"
#include "cache/redis.h"

namespace kfuse {

// The log is one value in Redis, with a line for each of the latest purges: its keys, and then a
// name of its own. Each host follows it, and reads all of it as it starts, so one that was down or
// cut off catches up. Thread-safe.
class PurgeLog {
 public:
  static constexpr std::chrono::milliseconds kPollInterval{500};

  // Erases from `cache`, which must outlive it, all that is logged.
  PurgeLog(std::shared_ptr<Redis> redis, Cache& cache);

  absl::Status append(std::span<const std::string> keys);

 private:
  void catch_up(Cache::Reach reach);

  const std::shared_ptr<Redis> redis_;
  Cache& cache_;
  std::string last_applied_;  // The name of a purge.

  std::jthread follower_;  // Last, so that it stops first.
};

}  // namespace kfuse
