#include "cache/bundle.h"

#include <bit>
#include <cstring>

#include "support/files.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr std::string_view kBundleName = "kfuse bundle ";
constexpr std::string_view kBundleVersion = "1\n";

struct RecordSizes {
  uint64_t key = 0;
  uint64_t sealed = 0;
};
static_assert(std::endian::native == std::endian::little);

// Gives `take` each entry once it has proved authentic, and returns how many there were.
absl::StatusOr<int64_t> read_bundle(
    const FleetKeys& keys, const std::filesystem::path& file,
    absl::FunctionRef<absl::Status(const std::string& key, std::string_view bytes)> take) {
  const std::string name = quote(file.native());
  uint64_t offset = 0;
  const auto next = [&](uint64_t size) {
    return read_file_range(file, std::exchange(offset, offset + size), size);
  };
  KFUSE_ASSIGN_OR_RETURN(const std::string line, next(kBundleName.size() + kBundleVersion.size()));
  if (!line.starts_with(kBundleName)) return invalid_argument("{} is not a kfuse bundle", name);
  if (!line.ends_with(kBundleVersion)) {
    return unimplemented("{} starts with {}, and this kfuse reads bundle format 1", name,
                         quote(line));
  }
  for (int64_t count = 0;; ++count) {
    RecordSizes sizes;
    KFUSE_ASSIGN_OR_RETURN(const std::string head, next(sizeof sizes));
    std::memcpy(&sizes, head.data(), sizeof sizes);
    KFUSE_ASSIGN_OR_RETURN(const std::string key, next(sizes.key));
    KFUSE_ASSIGN_OR_RETURN(const std::string sealed, next(sizes.sealed));
    const absl::StatusOr<FleetKeys::Opened> entry = keys.open(key, sealed);
    if (!entry.ok()) return with_context(entry.status(), name);
    if (key.empty()) {
      if (entry->bytes != std::to_string(count)) return data_loss("{} has lost entries", name);
      if (next(1).ok()) return data_loss("{} goes on after its last record", name);
      return count;
    }
    KFUSE_RETURN_IF_ERROR(take(key, entry->bytes));
  }
}

}  // namespace

absl::StatusOr<int64_t> export_bundle(SqliteTier& cache, const FleetKeys& keys,
                                      const std::filesystem::path& file,
                                      absl::FunctionRef<bool(std::string_view)> is_wanted) {
  // In order of use, so that a smaller cache that imports them keeps the most recent.
  KFUSE_ASSIGN_OR_RETURN(const std::vector<SqliteTier::Entry> entries, cache.list());
  int64_t count = 0;
  KFUSE_RETURN_IF_ERROR(write_private_file(file, [&](ByteSink write) {
    const auto write_record = [&](std::string_view key, std::string_view bytes) {
      const std::string sealed = keys.seal(key, bytes);
      const RecordSizes sizes{key.size(), sealed.size()};
      write({reinterpret_cast<const char*>(&sizes), sizeof sizes});
      write(key);
      write(sealed);
    };
    write(kBundleName);
    write(kBundleVersion);
    for (const SqliteTier::Entry& entry : entries) {
      if (!is_wanted(entry.key)) continue;
      KFUSE_ASSIGN_OR_RETURN(const CachedBytes bytes, cache.peek(entry.key));
      if (bytes == nullptr) continue;  // It was evicted meanwhile.
      write_record(entry.key, *bytes);
      ++count;
    }
    write_record("", std::to_string(count));
    return absl::OkStatus();
  }));
  return count;
}

absl::StatusOr<int64_t> import_bundle(SqliteTier& cache, const FleetKeys& keys,
                                      const std::filesystem::path& file) {
  KFUSE_RETURN_IF_ERROR(
      read_bundle(keys, file, [](const auto&, auto) { return absl::OkStatus(); }).status());
  return read_bundle(keys, file, [&](const std::string& key, std::string_view bytes) {
    return cache.put(key, std::make_shared<const std::string>(bytes));
  });
}

}  // namespace kfuse
