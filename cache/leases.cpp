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

bool Leases::claim(const std::string& key) { return claim_for(holder_, key, term_).value_or(true); }

void Leases::release(const std::string& key) { release_for(holder_, key); }

std::optional<bool> Leases::claim_for(const std::string& holder, const std::string& key,
                                      std::chrono::milliseconds term) {
  const absl::StatusOr<RedisReply> verdict = redis_->run(
      {"EVAL", kClaimScript, "1", lease_key(key), holder, std::to_string(term.count())});
  if (absl::IsFailedPrecondition(verdict.status())) on_refusal_(verdict.status());
  return verdict.ok() ? std::optional(verdict->integer == 1) : std::nullopt;
}

void Leases::release_for(const std::string& holder, const std::string& key) {
  redis_->run({"EVAL", kReleaseScript, "1", lease_key(key), holder}).status().IgnoreError();
}

}  // namespace kfuse
