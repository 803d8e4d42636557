#include "cache/redis_tier.h"

#include <chrono>
#include <utility>

#include "support/status.h"

namespace kfuse {
namespace {

constexpr std::string_view kSecondsToLive = "2592000";
constexpr std::chrono::seconds kRenewInterval{2};
constexpr size_t kMaxUsed = 10'000;
constexpr size_t kMaxGivenUp = 10'000;

// With the version in it, so that releases of different formats share a Redis in peace.
std::string redis_key(const std::string& key) {
  return fmt::format("kfuse:{}:{}", int{kSealFormatVersion}, key);
}

}  // namespace

RedisTier::RedisTier(std::shared_ptr<Redis> redis, FleetKeys keys, Listener on_giving_up)
    : redis_(std::move(redis)),
      keys_(std::move(keys)),
      on_giving_up_(std::move(on_giving_up)),
      renewer_([this](const std::stop_token& stop) { renew_until(stop); }) {}

absl::StatusOr<CachedBytes> RedisTier::get(const std::string& key) {
  if (is_given_up(key)) return nullptr;
  const absl::StatusOr<RedisReply> reply = transfer(key, {"GET", redis_key(key)});
  if (absl::IsUnavailable(reply.status())) return nullptr;
  KFUSE_RETURN_IF_ERROR(reply.status());
  if (!reply->text) return nullptr;
  KFUSE_ASSIGN_OR_RETURN(const FleetKeys::Opened entry, keys_.open(key, *reply->text));
  // So the entries that are in use outlive an old key. One that is missed is compiled again.
  if (entry.has_old_key) store(key, entry.bytes).IgnoreError();
  auto bytes = std::make_shared<const std::string>(entry.bytes);
  touch(key, bytes);
  return bytes;
}

absl::Status RedisTier::put(const std::string& key, const CachedBytes& bytes) {
  absl::Status status = store(key, *bytes);
  if (!absl::IsUnavailable(status)) return status;
  touch(key, bytes);
  return absl::OkStatus();
}

absl::Status RedisTier::erase(std::span<const std::string> keys) {
  {
    const std::lock_guard lock(mutex_);
    for (const std::string& key : keys) used_.erase(key);
  }
  for (const std::string& key : keys) {
    KFUSE_RETURN_IF_ERROR(redis_->run({"DEL", redis_key(key)}).status());
  }
  return absl::OkStatus();
}

void RedisTier::touch(const std::string& key, const CachedBytes& bytes) {
  const std::lock_guard lock(mutex_);
  if (used_.size() < kMaxUsed) used_[key] = bytes;
}

absl::StatusOr<RedisReply> RedisTier::transfer(const std::string& key, RedisCommand command) {
  absl::StatusOr<RedisReply> reply = redis_->run(command);
  if (!absl::IsResourceExhausted(reply.status())) return reply;
  on_giving_up_(with_context(reply.status(), "gave up the entry " + quote(key)));
  const std::lock_guard lock(mutex_);
  if (given_up_.size() == kMaxGivenUp) given_up_.clear();
  given_up_.insert(key);
  return RedisReply();
}

bool RedisTier::is_given_up(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return given_up_.contains(key);
}

absl::Status RedisTier::store(const std::string& key, std::string_view bytes) {
  if (is_given_up(key)) return absl::OkStatus();
  return transfer(key, {"SET", redis_key(key), keys_.seal(key, bytes), "EX", kSecondsToLive})
      .status();
}

absl::Status RedisTier::renew(const std::string& key, std::string_view bytes) {
  KFUSE_ASSIGN_OR_RETURN(const RedisReply found,
                         redis_->run({"EXPIRE", redis_key(key), kSecondsToLive}));
  return found.integer == 1 ? absl::OkStatus() : store(key, bytes);
}

RedisTier::Used RedisTier::take_used(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  stopped_.wait_for(lock, stop, kRenewInterval, [] { return false; });
  return std::exchange(used_, {});
}

void RedisTier::renew_until(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    for (const auto& [key, held] : take_used(stop)) {
      if (stop.stop_requested()) return;
      const CachedBytes bytes = held.lock();
      // A refusal is dropped: the next put reports what is wrong.
      if (bytes != nullptr && absl::IsUnavailable(renew(key, *bytes))) touch(key, bytes);
    }
  }
}

}  // namespace kfuse
