// A setting that follows its files.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/status.h"

namespace kfuse {

// Calls `reload`, on the thread that it returns, whenever the bytes of `files` have changed since
// this call and then stood still for a moment. It logs the outcome under `name`. What is no regular
// file, such as an empty path, is passed over.
std::jthread watch_files(std::string name, std::vector<std::filesystem::path> files,
                         std::function<absl::Status()> reload);

// Files that turn bad leave the last good value in force. Thread-safe.
template <typename T>
class Reloaded {
 public:
  using Reader = std::function<absl::StatusOr<T>()>;

  // Fails if the first `read` does.
  static absl::StatusOr<std::shared_ptr<const Reloaded>> open(
      std::string name, std::vector<std::filesystem::path> files, Reader read) {
    auto setting = std::make_shared<Reloaded>();
    const auto reload = [raw = setting.get(), read = std::move(read)]() -> absl::Status {
      KFUSE_ASSIGN_OR_RETURN(T value, read());
      const std::lock_guard lock(raw->mutex_);
      raw->value_ = std::make_shared<const T>(std::move(value));
      return absl::OkStatus();
    };
    setting->watcher_ = watch_files(std::move(name), std::move(files), reload);
    KFUSE_RETURN_IF_ERROR(reload());
    return setting;
  }

  std::shared_ptr<const T> get() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const T> value_;
  std::jthread watcher_;  // Last, so that it stops first.
};

}  // namespace kfuse
