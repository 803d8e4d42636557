// Lets the clients of a server, or of a whole fleet, agree on which of them times a kernel.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <mutex>
#include <string>

#include "cache/leases.h"

namespace kfuse {

// Leases whose holders are clients, so one that is taken at one replica may be given up at another.
// A server that is alone, or whose Redis is down, keeps them itself. Thread-safe.
class TimingLeases {
 public:
  using Clock = std::chrono::steady_clock;

  // `fleet` is null for a server that is alone, and else must outlive this.
  TimingLeases(Leases* fleet, std::chrono::milliseconds term) : fleet_(fleet), term_(term) {}

  std::chrono::milliseconds term() const { return term_; }

  // Takes or renews the lease on `key`. False if another holds it.
  bool claim(const std::string& key, const std::string& holder);
  void release(const std::string& key, const std::string& holder);

 private:
  struct Lease {
    std::string holder;
    Clock::time_point end;
  };

  bool claim_here(const std::string& key, const std::string& holder);

  Leases* const fleet_;
  const std::chrono::milliseconds term_;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, Lease> own_;
  size_t next_sweep_ = 0;  // The size at which `own_` is rid of what has lapsed.
};

}  // namespace kfuse
