// What the system lets this process use, and the server's defaults that follow from it.
#pragma once

#include <cstdint>
#include <filesystem>

namespace kfuse {

struct Allowance {
  // The tightest limits of the process's cgroups, in version 1 or 2, of the cgroups above them, and
  // of the process itself. `root` holds proc/self/cgroup and sys/fs/cgroup.
  static Allowance read(const std::filesystem::path& root = "/");

  int default_workers() const;
  int64_t default_worker_memory(int workers) const;
  int64_t default_request_size() const;
  // How many threads calls may have.
  int call_threads(int workers) const;

  int64_t cores = 1;
  int64_t memory = INT64_MAX;
  int64_t tasks = INT64_MAX;  // Threads and processes.
};

}  // namespace kfuse
