// A Redis or Valkey server that may come and go.
#pragma once

#include <absl/status/statusor.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "cache/redis_connection.h"

namespace kfuse {

// Runs commands on a few connections. Once Redis has failed or been too slow, commands fail at
// once, and a thread of this object's own keeps trying it, so no caller waits for it twice.
// Thread-safe.
class Redis {
 public:
  // Told OK when Redis is found, and the reason when it is lost. It must not call this object.
  using Listener = std::function<void(const absl::Status&)>;

  // Gives the endpoint for each new connection, on any thread.
  using Locator = std::function<RedisEndpoint()>;

  // Tries to connect once before it returns.
  Redis(Locator endpoint, Listener on_change);

  // UNAVAILABLE while Redis is down, FAILED_PRECONDITION if it refuses the command, and
  // RESOURCE_EXHAUSTED if it is up but the command or its reply is too large for it or its link. A
  // command may be sent twice, so it must be idempotent.
  absl::StatusOr<RedisReply> run(RedisCommand command);

 private:
  // Waits for the right to use a connection. It comes with one if one is idle.
  absl::StatusOr<std::optional<RedisConnection>> borrow();
  // Closes a connection that has failed, and tells whether a new one works.
  bool answers_again(std::optional<RedisConnection>& failed) const;
  void give_back(std::optional<RedisConnection> connection, const absl::Status& health);
  void probe();
  void probe_until(const std::stop_token& stop);
  void set_health(const absl::Status& health);
  bool is_up() const { return health_ && health_->ok(); }

  const Locator endpoint_;
  const Listener on_change_;

  std::mutex mutex_;
  std::condition_variable returned_;
  std::condition_variable_any lost_;
  std::optional<absl::Status> health_;  // None before the first try.
  std::vector<RedisConnection> idle_;
  int borrowed_ = 0;

  std::jthread prober_;  // Last, so that it stops first.
};

}  // namespace kfuse
