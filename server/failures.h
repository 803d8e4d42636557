// Remembers for a while the graphs that cost a worker, so that a job which restarts again and again
// does not cost another each time.
#pragma once

#include <absl/status/status.h>

#include <string>

#include "cache/cache.h"
#include "server/worker.h"

namespace kfuse {

// A failure is an entry of the cache, so it outlives the server and reaches its replicas. It holds
// only for workers with the same limits. Thread-safe, and `cache` must outlive it.
class Failures {
 public:
  Failures(Cache& cache, const WorkerOptions& worker);

  // Does nothing unless the error is worth remembering.
  void remember(const std::string& entry, const absl::Status& error);
  // The error that is remembered there, or OK.
  absl::Status recall(const std::string& entry);

 private:
  Cache& cache_;
  const std::string limits_;
};

}  // namespace kfuse
