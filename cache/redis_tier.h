// The cache's tier that a fleet shares.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "cache/fleet_keys.h"
#include "cache/redis.h"
#include "cache/tier.h"

namespace kfuse {

// Keeps sealed entries in Redis until they have gone 30 days without a use. One that is not
// authentic gives DATA_LOSS. While Redis is down every lookup misses. Thread-safe.
//
// An entry that was put while Redis was down, or that Redis has lost and a faster tier has served,
// is written again in the background, if some other holder has kept its bytes alive. One that
// proves too large for Redis or its link is given up, and no later call for it reaches Redis.
class RedisTier final : public Tier {
 public:
  // Told of each entry that is given up, on any thread.
  using Listener = std::function<void(const absl::Status&)>;

  RedisTier(std::shared_ptr<Redis> redis, FleetKeys keys, Listener on_giving_up);

  std::string_view name() const override { return "redis"; }
  bool is_shared() const override { return true; }
  absl::StatusOr<CachedBytes> get(const std::string& key) override;
  absl::Status put(const std::string& key, const CachedBytes& bytes) override;
  absl::Status erase(std::span<const std::string> keys) override;
  void touch(const std::string& key, const CachedBytes& bytes) override;

 private:
  using Used = absl::flat_hash_map<std::string, std::weak_ptr<const std::string>>;

  // An entry that is given up gets an empty reply.
  absl::StatusOr<RedisReply> transfer(const std::string& key, RedisCommand command);
  bool is_given_up(const std::string& key);
  absl::Status store(const std::string& key, std::string_view bytes);
  absl::Status renew(const std::string& key, std::string_view bytes);
  Used take_used(const std::stop_token& stop);
  void renew_until(const std::stop_token& stop);

  const std::shared_ptr<Redis> redis_;
  const FleetKeys keys_;
  const Listener on_giving_up_;

  std::mutex mutex_;
  std::condition_variable_any stopped_;
  Used used_;
  absl::flat_hash_set<std::string> given_up_;

  std::jthread renewer_;  // Last, so that it stops first.
};

}  // namespace kfuse
