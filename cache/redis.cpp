#include "cache/redis.h"

#include <absl/strings/match.h>

#include <chrono>
#include <utility>

#include "support/status.h"

namespace kfuse {
namespace {

constexpr int kMaxConnections = 16;
constexpr std::chrono::seconds kProbeInterval{1};
// A command that moves more may fail by its size alone.
constexpr int64_t kLargeCommand = 64 << 10;

// Redis refuses a value over its limit as a fault of protocol, and hangs up. Often only the latter
// is seen.
bool may_be_too_large(const absl::Status& failure, const RedisConnection& connection) {
  return connection.last_bytes() > kLargeCommand &&
         (!absl::IsFailedPrecondition(failure) ||
          absl::StrContains(failure.message(), "Protocol error"));
}

}  // namespace

Redis::Redis(Locator endpoint, Listener on_change)
    : endpoint_(std::move(endpoint)), on_change_(std::move(on_change)) {
  probe();
  prober_ = std::jthread([this](const std::stop_token& stop) { probe_until(stop); });
}

absl::StatusOr<RedisReply> Redis::run(RedisCommand command) {
  KFUSE_ASSIGN_OR_RETURN(std::optional<RedisConnection> connection, borrow());
  absl::StatusOr<RedisReply> reply = unavailable("no connection");
  if (connection) reply = connection->run(command);
  // An idle connection may have been closed at the other end, which says nothing of Redis now.
  if (absl::IsUnavailable(reply.status())) {
    absl::StatusOr<RedisConnection> fresh = RedisConnection::open(endpoint_());
    reply = fresh.ok() ? connection.emplace(*std::move(fresh)).run(command)
                       : unavailable("{}", message_of(fresh.status()));
  }
  const bool is_too_large = !reply.ok() && connection &&
                            may_be_too_large(reply.status(), *connection) &&
                            answers_again(connection);
  if (is_too_large) {
    reply = resource_exhausted("it is too large for Redis or for the link to it ({})",
                               message_of(reply.status()));
  }
  // A refusal costs the connection too: after a failover, a new one finds the new primary.
  if (!reply.ok()) connection.reset();
  const bool has_answered =
      reply.ok() || is_too_large || absl::IsFailedPrecondition(reply.status());
  give_back(std::move(connection), has_answered ? absl::OkStatus() : reply.status());
  if (has_answered) return reply;
  return unavailable("Redis is down");
}

bool Redis::answers_again(std::optional<RedisConnection>& failed) const {
  failed.reset();
  return RedisConnection::open(endpoint_()).ok();
}

absl::StatusOr<std::optional<RedisConnection>> Redis::borrow() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return !is_up() || borrowed_ < kMaxConnections; });
  if (!is_up()) return unavailable("Redis is down");
  ++borrowed_;
  std::optional<RedisConnection> connection;
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  return connection;
}

void Redis::give_back(std::optional<RedisConnection> connection, const absl::Status& health) {
  const std::lock_guard lock(mutex_);
  --borrowed_;
  if (connection) idle_.push_back(*std::move(connection));
  if (!health.ok() && is_up()) set_health(health);
  returned_.notify_one();
}

void Redis::probe() {
  absl::StatusOr<RedisConnection> connection = RedisConnection::open(endpoint_());
  const std::lock_guard lock(mutex_);
  if (connection.status() != health_) set_health(connection.status());
  if (connection.ok()) idle_.push_back(*std::move(connection));
}

void Redis::probe_until(const std::stop_token& stop) {
  while (true) {
    {
      std::unique_lock lock(mutex_);
      lost_.wait(lock, stop, [&] { return !is_up(); });
      lost_.wait_for(lock, stop, kProbeInterval, [] { return false; });
    }
    if (stop.stop_requested()) return;
    probe();
  }
}

void Redis::set_health(const absl::Status& health) {
  health_ = health;
  idle_.clear();
  on_change_(health);
  returned_.notify_all();
  lost_.notify_one();
}

}  // namespace kfuse
