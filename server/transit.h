// Bounds the memory of the requests that are being answered, and of the plans that are being sent.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "cache/tier.h"
#include "server/shares.h"

namespace kfuse {

// A request's bytes, and the room for them and for the plan that they become.
struct Request {
  std::string bytes;
  Ticket room;

  void drop_bytes() { std::string().swap(bytes); }
};

// Small messages have room of their own, so that large ones never crowd them out. A refusal is
// worth retrying. Thread-safe, and what it gives may outlive it.
class Transit {
 public:
  // There is room for one message of `largest` bytes, and a quarter more.
  explicit Transit(int64_t largest);

  absl::StatusOr<Ticket> take(const Tenant& tenant, int64_t bytes);

  // The bytes of the cache's `entry`, which take room for as long as anyone has the result. All who
  // are being sent one entry share one copy, though the cache gave each its own.
  absl::StatusOr<CachedBytes> hold(const Tenant& tenant, const std::string& entry,
                                   CachedBytes bytes);

 private:
  const int64_t largest_;
  Shares small_;
  Shares large_;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const std::string>> held_;
  size_t next_sweep_ = 0;  // The size at which `held_` is rid of what has expired.
};

}  // namespace kfuse
