#include "cache/leases.h"

#include <utility>

#include "cache/unique_name.h"

namespace kfuse {
namespace {

// Redis runs a script as one step.
constexpr std::string_view kClaimScript = R"lua(
  local holder = redis.call('GET', KEYS[1])
  if holder and holder ~= ARGV[1] then return 0 end
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return 1
)lua";
constexpr std::string_view kReleaseScript = R"lua(
  if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
)lua";

std::string lease_key(const std::string& key) { return "kfuse:lease:" + key; }

}  // namespace

Leases::Leases(std::shared_ptr<Redis> redis, std::chrono::milliseconds term, Listener on_refusal)
    : redis_(std::move(redis)),
      term_(term),
      holder_(unique_name()),
      on_refusal_(std::move(on_refusal)) {}

bool Leases::claim(const std::string& key) {
  const absl::StatusOr<RedisReply> verdict = redis_->run(
      {"EVAL", kClaimScript, "1", lease_key(key), holder_, std::to_string(term_.count())});
  if (absl::IsFailedPrecondition(verdict.status())) on_refusal_(verdict.status());
  return !verdict.ok() || verdict->integer == 1;
}

void Leases::release(const std::string& key) {
  redis_->run({"EVAL", kReleaseScript, "1", lease_key(key), holder_}).status().IgnoreError();
}

}  // namespace kfuse
