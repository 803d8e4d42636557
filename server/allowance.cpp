#include "server/allowance.h"

#include <absl/strings/str_split.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace kfuse {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kGiB = int64_t{1} << 30;

// A file that is missing, or says "max" or -1, sets no limit.
void lower_to(int64_t& limit, const fs::path& file) {
  if (int64_t found = 0; std::ifstream(file) >> found && found > 0) limit = std::min(limit, found);
}

void apply_cgroup(const fs::path& folder, Allowance& allowance) {
  lower_to(allowance.memory, folder / "memory.max");
  lower_to(allowance.memory, folder / "memory.limit_in_bytes");
  lower_to(allowance.tasks, folder / "pids.max");
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder / "cpu.max") >> quota >> period;
  std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  if (quota > 0 && period > 0)
    allowance.cores = std::min(allowance.cores, (quota + period - 1) / period);
}

// The rest is the workers'.
int64_t own_memory(const Allowance& allowance) { return std::min(2 * kGiB, allowance.memory / 2); }

}  // namespace

// A container may see its own cgroup at the top of the mount, so all that lie above are read.
Allowance Allowance::read(const fs::path& root) {
  Allowance allowance;
  cpu_set_t cores;
  allowance.cores =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  if (rlimit tasks{}; getrlimit(RLIMIT_NPROC, &tasks) == 0) {
    allowance.tasks = std::min<rlim_t>(tasks.rlim_cur, INT64_MAX);
  }
  std::ifstream cgroups(root / "proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    // NUMBER:CONTROLLERS:PATH, with no controllers in version 2.
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    fs::path folder = root / "sys/fs/cgroup" / parts[1];
    apply_cgroup(folder, allowance);
    for (const fs::path& name : fs::path(parts[2]).relative_path())
      apply_cgroup(folder /= name, allowance);
  }
  return allowance;
}

int Allowance::default_workers() const {
  constexpr int64_t kMost = 8;
  return std::clamp<int64_t>(std::min(cores, (memory - own_memory(*this)) / kGiB), 1, kMost);
}

int64_t Allowance::default_worker_memory(int workers) const {
  return std::min(4 * kGiB, (memory - own_memory(*this)) / workers);
}

int64_t Allowance::default_request_size() const { return own_memory(*this) / 4; }

// A worker takes a process and a thread. gRPC, the cache and the rest of the server take some more.
int Allowance::call_threads(int workers) const {
  constexpr int64_t kOtherThreads = 40;
  return std::clamp<int64_t>(tasks - int64_t{2} * workers - kOtherThreads, 4, 16'384);
}

}  // namespace kfuse
