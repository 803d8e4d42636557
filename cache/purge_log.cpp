#include "cache/purge_log.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <utility>
#include <vector>

#include "cache/unique_name.h"
#include "support/periodic.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr std::string_view kLogKey = "kfuse:purges";

// The log keeps its last MiB, for 30 days after the last purge. A key that is cut names no entry.
constexpr std::string_view kAppendScript = R"lua(
  local log = (redis.call('GET', KEYS[1]) or '') .. ARGV[1]
  redis.call('SET', KEYS[1], string.sub(log, -1048576), 'EX', 2592000)
)lua";
// What follows the name that is given, or all if that is not there.
constexpr std::string_view kReadScript = R"lua(
  local log = redis.call('GET', KEYS[1]) or ''
  local _, last = string.find(log, ARGV[1], 1, true)
  return string.sub(log, (last or 0) + 1)
)lua";

}  // namespace

// An entry that is in Redis when a host starts was made after its purge. Later, the host itself may
// have written one back just before it read of the purge.
PurgeLog::PurgeLog(std::shared_ptr<Redis> redis, Cache& cache)
    : redis_(std::move(redis)), cache_(cache) {
  catch_up(Cache::Reach::kHost);
  follower_ = repeat_every(kPollInterval, [this] { catch_up(Cache::Reach::kFleet); });
}

absl::Status PurgeLog::append(std::span<const std::string> keys) {
  const std::string line = fmt::format("{} {}\n", fmt::join(keys, " "), unique_name());
  return redis_->run({"EVAL", kAppendScript, "1", kLogKey, line}).status();
}

// After a failure, the next turn reads the same lines.
void PurgeLog::catch_up(Cache::Reach reach) {
  const auto news = redis_->run({"EVAL", kReadScript, "1", kLogKey, last_applied_});
  if (!news.ok() || !news->text) return;
  std::vector<std::string> words =
      absl::StrSplit(*news->text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  if (words.empty()) return;
  const std::string last = words.back();
  std::erase_if(words, [](const std::string& word) { return !absl::StrContains(word, "/"); });
  if (cache_.erase(words, reach).ok()) last_applied_ = last;
}

}  // namespace kfuse
