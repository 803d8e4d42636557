#include "server/failures.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <vector>

#include "server/error_marks.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr int64_t kSecondsRemembered = 600;

int64_t seconds_now() { return absl::ToUnixSeconds(absl::Now()); }

}  // namespace

Failures::Failures(Cache& cache, const WorkerOptions& worker)
    : cache_(cache), limits_(fmt::format("{}/{}", worker.deadline.count(), worker.memory)) {}

void Failures::remember(const std::string& entry, const absl::Status& error) {
  if (!kWorthRemembering.is_on(error)) return;
  cache_.put(entry, std::make_shared<const std::string>(
                        fmt::format("{} {} {} {}", limits_, seconds_now(),
                                    static_cast<int>(error.code()), message_of(error))));
}

absl::Status Failures::recall(const std::string& entry) {
  const CachedBytes bytes = cache_.get(entry);
  if (bytes == nullptr) return absl::OkStatus();
  const std::vector<std::string> parts = absl::StrSplit(*bytes, absl::MaxSplits(' ', 3));
  int64_t time = 0;
  int code = 0;
  if (parts.size() != 4 || parts[0] != limits_ || !absl::SimpleAtoi(parts[1], &time) ||
      !absl::SimpleAtoi(parts[2], &code)) {
    return absl::OkStatus();
  }
  const int64_t left = time + kSecondsRemembered - seconds_now();
  if (left <= 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(code),
          fmt::format("{}; it is tried again in {} s, or after `kfuse cache purge {}`", parts[3],
                      left, entry.substr(entry.rfind('/') + 1))};
}

}  // namespace kfuse
