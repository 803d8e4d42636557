// Gives a plan's kernels their binaries: from the cache, or from NVRTC in worker processes. A
// kernel that several requests want at once, here or on other replicas, is compiled once.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "cache/cache.h"
#include "cache/leases.h"
#include "server/in_flight.h"
#include "server/nvrtc_set.h"
#include "server/worker_pool.h"

namespace kfuse {

namespace v1 {
class Plan;
}

// The key of a kernel's entry in the cache.
std::string entry_of_kernel(std::string_view name_space, const std::string& source,
                            const Toolchain& toolchain);

// Thread-safe. What it is given must outlive it, and it must outlive the pool's threads.
class KernelCompiler {
 public:
  // `leases` is null for a server that is alone.
  KernelCompiler(Cache& cache, Leases* leases) : cache_(cache), leases_(leases) {}

  // Fills in each kernel from its source, in parallel, and returns how many NVRTC compiled for this
  // call. The workers must run serve_jobs. After a failure or a cancellation, the kernels that
  // nobody else wants are stopped, and those that had finished stay cached.
  absl::StatusOr<int> add_binaries(v1::Plan& plan, const JobOrigin& origin,
                                   const Toolchain& toolchain, WorkerPool& pool,
                                   IsCancelled is_cancelled);

  // How many kernels NVRTC has compiled so far.
  int64_t compiles() const { return compiles_; }

 private:
  class KernelJob;

  Cache& cache_;
  Leases* const leases_;
  std::atomic<int64_t> compiles_ = 0;
  InFlight<KernelJob> in_flight_;
};

}  // namespace kfuse
