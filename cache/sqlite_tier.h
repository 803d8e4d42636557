// The cache's tier on disk.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cache/database.h"
#include "cache/disk_room.h"
#include "cache/tier.h"

namespace kfuse {

inline constexpr int kCacheFormatVersion = 1;
inline constexpr const char* kCacheFileName = "cache.sqlite3";
inline constexpr int64_t kDefaultCacheCapacity = int64_t{4} << 30;

// Keeps the most recently used entries whose keys and bytes fit its capacity, each with a checksum.
// A damaged entry is dropped and a damaged file emptied, and the call that found it gives
// DATA_LOSS. Entries also give way to a new one on a full disk, and a file or a folder that is
// removed is made again. Thread-safe, and processes on one host may share the file. A read waits
// for no write.
class SqliteTier final : public Tier {
 public:
  struct Entry {
    std::string key;
    int64_t size = 0;  // The size of its key and its bytes.
  };

  // The file remembers the last `capacity` that it was given, for those who give none.
  SqliteTier(std::filesystem::path file, std::optional<int64_t> capacity);

  // Opens the file now, and mends nothing; otherwise the first call opens it. A file of a newer
  // format gives FAILED_PRECONDITION and is left as it is.
  absl::Status connect();

  std::string_view name() const override { return "disk"; }
  absl::StatusOr<CachedBytes> get(const std::string& key) override;
  absl::Status put(const std::string& key, const CachedBytes& bytes) override;
  // Nothing of their bytes stays in the files.
  absl::Status erase(std::span<const std::string> keys) override;
  void touch(const std::string& key, const CachedBytes& bytes) override;

  // As get, but it does not count as a use.
  absl::StatusOr<CachedBytes> peek(const std::string& key);
  // The least recently used is first.
  absl::StatusOr<std::vector<Entry>> list();
  absl::StatusOr<int64_t> capacity();
  // SQLite's own check of the file's structure.
  absl::Status check_file();
  // Drops the entries that were last used before `cutoff`, and then more until `size` holds them.
  absl::Status prune(std::chrono::system_clock::time_point cutoff, int64_t size);

 private:
  struct Connection {
    std::mutex mutex;
    std::optional<Database> database;  // Empty until it is opened, and after a failure.
  };
  using Body = absl::FunctionRef<absl::Status(Database&)>;
  // The time of the last use of each key.
  using Uses = absl::flat_hash_map<std::string, int64_t>;

  absl::Status with(Connection& connection, Body body);
  absl::Status attempt(std::optional<Database>& database, Body body) const;
  absl::Status write(Body body);
  absl::Status insert(const std::string& key, std::string_view bytes);
  absl::Status make_room(int64_t bytes);
  int64_t log_size() const;
  absl::Status open(std::optional<Database>& database) const;
  absl::Status prepare(Database& database) const;
  Uses take_uses();
  static absl::Status save_uses(Database& database, const Uses& uses);
  void save_uses_until(const std::stop_token& stop);

  const std::filesystem::path file_;
  const std::optional<int64_t> capacity_;
  const DiskRoom room_;
  Connection reader_;
  Connection writer_;

  std::mutex uses_mutex_;
  std::condition_variable_any uses_added_;
  Uses unsaved_uses_;

  std::jthread saver_;  // Last, so that it stops first.
};

// The tier in `folder`. It fails only if it refuses the folder (see claim_cache_folder) or the
// file's format: a disk that is failing shows in the tier's calls.
absl::StatusOr<std::unique_ptr<SqliteTier>> open_disk_tier(const std::filesystem::path& folder,
                                                           std::optional<int64_t> capacity = {});

}  // namespace kfuse
