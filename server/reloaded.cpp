#include "server/reloaded.h"

#include "server/log.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/periodic.h"

namespace kfuse {
namespace {

// Files are told apart by their bytes: Kubernetes swaps a link above them, and tools keep times.
std::string fingerprint_of(const std::vector<std::filesystem::path>& files) {
  DigestBuilder digest;
  for (const std::filesystem::path& file : files) {
    const absl::StatusOr<std::string> bytes = read_file(file);
    digest.add(bytes.ok() ? *bytes : bytes.status().ToString());
  }
  return digest.finish().hex();
}

}  // namespace

std::jthread watch_files(std::string name, std::vector<std::filesystem::path> files,
                         std::function<absl::Status()> reload) {
  constexpr std::chrono::milliseconds kInterval{500};
  // A pipe can be read only once.
  std::erase_if(files, [](const std::filesystem::path& file) {
    std::error_code error;
    return !std::filesystem::is_regular_file(file, error);
  });
  if (files.empty()) return {};
  const std::string first = fingerprint_of(files);
  return repeat_every(kInterval, [name = std::move(name), files = std::move(files),
                                  reload = std::move(reload), loaded = first,
                                  seen = first]() mutable {
    const std::string before = std::exchange(seen, fingerprint_of(files));
    if (seen != before || seen == loaded) return;
    loaded = seen;
    const absl::Status status = reload();
    if (status.ok()) return log_message(LogLevel::kInfo, "reloaded " + name);
    log_message(LogLevel::kError, fmt::format("kept {} as before: {}", name, message_of(status)));
  });
}

}  // namespace kfuse
