#include "cache/sqlite_tier.h"

#include <absl/strings/numbers.h>

#include <chrono>
#include <utility>

#include "cache/folder.h"
#include "support/digest.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Uses are saved in batches, so that a hit costs no write.
constexpr std::chrono::seconds kSaveInterval{1};

// The bytes have a table of their own because SQLite rewrites a whole row to update one column.
constexpr const char* kSchema = R"sql(
  CREATE TABLE entries(key BLOB PRIMARY KEY, size INTEGER, used INTEGER) WITHOUT ROWID;
  CREATE INDEX entries_by_use ON entries(used);
  CREATE TABLE contents(key BLOB PRIMARY KEY, checksum BLOB, bytes BLOB);
  CREATE TABLE total(size INTEGER, capacity INTEGER);
  CREATE TRIGGER entry_added AFTER INSERT ON entries BEGIN
    UPDATE total SET size = size + new.size;
  END;
  CREATE TRIGGER entry_removed AFTER DELETE ON entries BEGIN
    UPDATE total SET size = size - old.size;
    DELETE FROM contents WHERE key = old.key;
  END;
)sql";

// Covering the key exposes bytes that are whole but filed under another entry.
Digest entry_checksum(std::string_view key, std::string_view bytes) {
  return DigestBuilder().add(key).add(sha256(bytes).bytes()).finish();
}

absl::StatusOr<int64_t> format_version(Database& database) {
  KFUSE_ASSIGN_OR_RETURN(const int64_t version, database.integer("PRAGMA user_version"));
  if (version > kCacheFormatVersion) {
    return failed_precondition(
        "it has cache format {}, and this kfuse knows format {}: upgrade or use another folder",
        version, kCacheFormatVersion);
  }
  return version;
}

absl::Status create_schema(Database& database) {
  // Another process may have come first.
  KFUSE_ASSIGN_OR_RETURN(const int64_t version, format_version(database));
  if (version == kCacheFormatVersion) return absl::OkStatus();
  return database.run_script(
      fmt::format("{} INSERT INTO total VALUES(0, {}); PRAGMA user_version = {}", kSchema,
                  kDefaultCacheCapacity, kCacheFormatVersion));
}

absl::Status prepare_database(Database& database) {
  KFUSE_ASSIGN_OR_RETURN(const int64_t version, format_version(database));
  // A power cut may lose the last entries, which a cache can afford; it cannot damage the file.
  KFUSE_RETURN_IF_ERROR(
      database.run_script("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"));
  if (version == kCacheFormatVersion) return absl::OkStatus();
  KFUSE_RETURN_IF_ERROR(database.run_script("PRAGMA auto_vacuum = FULL"));
  KFUSE_RETURN_IF_ERROR(database.use_write_ahead_log());
  return database.transact([&] { return create_schema(database); });
}

absl::Status delete_entry(Database& database, const std::string& key) {
  return database.run("DELETE FROM entries WHERE key = ?", {key});
}

absl::StatusOr<int64_t> stored_capacity(Database& database) {
  return database.integer("SELECT capacity FROM total");
}

absl::StatusOr<int64_t> stored_size(Database& database) {
  return database.integer("SELECT size FROM total");
}

// Drops the least recently used entry if the entries pass `limit` or it was last used before
// `cutoff`, and says whether it did.
absl::StatusOr<bool> evict_one(Database& database, int64_t limit, int64_t cutoff = 0) {
  KFUSE_ASSIGN_OR_RETURN(const int64_t size, stored_size(database));
  KFUSE_ASSIGN_OR_RETURN(
      const Database::Row oldest,
      database.first_row("DELETE FROM entries WHERE key = (SELECT key FROM entries WHERE used < ? "
                         "ORDER BY used LIMIT 1) RETURNING size",
                         {size > limit ? INT64_MAX : cutoff}));
  if (oldest.empty() && size > limit) return data_loss("its total size disagrees with its entries");
  return !oldest.empty();
}

int64_t time_of_use(std::chrono::system_clock::time_point time = std::chrono::system_clock::now()) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

// Evicts as evict_one does, and shrinks the file, in steps that each add less than `step` bytes to
// an empty log. Between them, a server that shares the file gets its turn.
absl::Status shrink_in_steps(Database& database, int64_t limit, int64_t cutoff, int64_t step) {
  constexpr int kEntriesAtOnce = 32;
  constexpr std::chrono::milliseconds kPause{3};
  KFUSE_ASSIGN_OR_RETURN(const int64_t page, database.integer("PRAGMA page_size"));
  // A page that moves takes its parent and its entry in the pointer map along.
  const std::string vacuum = fmt::format("PRAGMA incremental_vacuum({})", step / page / 4 + 1);
  bool evicted = true;
  for (int64_t holes = 0; evicted || holes > 0; std::this_thread::sleep_for(kPause)) {
    KFUSE_RETURN_IF_ERROR(database.transact([&] {
      for (int i = 0; evicted && i < kEntriesAtOnce; ++i) {
        KFUSE_ASSIGN_OR_RETURN(evicted, evict_one(database, limit, cutoff));
      }
      KFUSE_RETURN_IF_ERROR(database.run_script(vacuum));
      KFUSE_ASSIGN_OR_RETURN(holes, database.integer("PRAGMA freelist_count"));
      return absl::OkStatus();
    }));
    KFUSE_RETURN_IF_ERROR(database.empty_log());
  }
  return absl::OkStatus();
}

// As the file is usually set, a deletion writes twice its size to the log: zeros over the entry,
// and the pages that move into its place.
absl::Status shrink(Database& database, int64_t limit, int64_t cutoff, int64_t step) {
  const auto set = [&](const char* pragmas) {
    return database.in_turn([&] { return database.run_script(pragmas); });
  };
  KFUSE_RETURN_IF_ERROR(database.empty_log());
  KFUSE_RETURN_IF_ERROR(set("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA secure_delete = FAST"));
  KFUSE_RETURN_IF_ERROR(shrink_in_steps(database, limit, cutoff, step));
  return set("PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON");
}

}  // namespace

SqliteTier::SqliteTier(std::filesystem::path file, std::optional<int64_t> capacity)
    : file_(std::move(file)),
      capacity_(capacity),
      room_(file_.parent_path()),
      saver_([this](const std::stop_token& stop) { save_uses_until(stop); }) {}

absl::Status SqliteTier::connect() {
  const std::lock_guard lock(reader_.mutex);
  absl::Status status = open(reader_.database);
  if (!status.ok()) reader_.database.reset();
  return with_context(status, quote(file_.string()));
}

absl::StatusOr<CachedBytes> SqliteTier::get(const std::string& key) {
  KFUSE_ASSIGN_OR_RETURN(CachedBytes bytes, peek(key));
  if (bytes != nullptr) touch(key, bytes);
  return bytes;
}

absl::Status SqliteTier::put(const std::string& key, const CachedBytes& bytes) {
  const int64_t most = capacity_ ? *capacity_ : capacity().value_or(INT64_MAX);
  if (std::ssize(*bytes) > most) return erase({&key, 1});
  // An entry is in the log and in the file at once. Were it to fit the log alone, the log could
  // never be emptied.
  const int64_t need = 2 * std::ssize(*bytes) + room_.reserve_size() / 2;
  KFUSE_RETURN_IF_ERROR(make_room(need + log_size() - room_.available()));
  absl::Status status = insert(key, *bytes);
  // The free space tells nothing of a quota.
  if (absl::IsResourceExhausted(status) && make_room(need).ok()) status = insert(key, *bytes);
  room_.keep_reserve();
  return status;
}

absl::Status SqliteTier::erase(std::span<const std::string> keys) {
  KFUSE_RETURN_IF_ERROR(write([&](Database& database) {
    for (const std::string& key : keys) KFUSE_RETURN_IF_ERROR(delete_entry(database, key));
    return absl::OkStatus();
  }));
  return with(writer_, [](Database& database) { return database.empty_log(); });
}

absl::Status SqliteTier::insert(const std::string& key, std::string_view bytes) {
  const int64_t size = key.size() + bytes.size();
  const Digest checksum = entry_checksum(key, bytes);
  return write([&](Database& database) {
    KFUSE_RETURN_IF_ERROR(delete_entry(database, key));
    KFUSE_ASSIGN_OR_RETURN(const int64_t stored, stored_capacity(database));
    const int64_t room = capacity_.value_or(stored) - size;
    if (room < 0) return absl::OkStatus();
    KFUSE_RETURN_IF_ERROR(save_uses(database, take_uses()));
    for (bool evicted = true; evicted;) {
      KFUSE_ASSIGN_OR_RETURN(evicted, evict_one(database, room));
    }
    KFUSE_RETURN_IF_ERROR(
        database.run("INSERT INTO entries VALUES(?, ?, ?)", {key, size, time_of_use()}));
    return database.run("INSERT INTO contents VALUES(?, ?, ?)", {key, checksum.bytes(), bytes});
  });
}

// An entry that would not fit an empty cache evicts nothing.
absl::Status SqliteTier::make_room(int64_t bytes) {
  if (bytes <= 0) return absl::OkStatus();
  int64_t size = 0;
  KFUSE_RETURN_IF_ERROR(with(reader_, [&](Database& database) {
    KFUSE_ASSIGN_OR_RETURN(size, stored_size(database));
    return absl::OkStatus();
  }));
  // The log's room comes back, and so counts.
  if (size + log_size() < bytes) {
    return resource_exhausted("{}: the disk is full", quote(file_.string()));
  }
  // More than is needed, so that the next entry finds room at once.
  return prune({}, std::max<int64_t>(size - bytes - room_.reserve_size(), 0));
}

int64_t SqliteTier::log_size() const {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file_.native() + "-wal", error);
  return error ? 0 : static_cast<int64_t>(size);
}

void SqliteTier::touch(const std::string& key, const CachedBytes&) {
  const std::lock_guard lock(uses_mutex_);
  if (unsaved_uses_.empty()) uses_added_.notify_one();
  unsaved_uses_[key] = time_of_use();
}

absl::StatusOr<CachedBytes> SqliteTier::peek(const std::string& key) {
  Database::Row row;
  bool is_whole = false;
  KFUSE_RETURN_IF_ERROR(with(reader_, [&](Database& database) {
    KFUSE_ASSIGN_OR_RETURN(
        row, database.first_row("SELECT checksum, bytes FROM contents WHERE key = ?", {key}));
    // Under the lock, so that the entries that many callers want do not pile up in memory.
    is_whole = !row.empty() && row[0] == entry_checksum(key, row[1]).bytes();
    return absl::OkStatus();
  }));
  if (row.empty()) return nullptr;
  if (!is_whole) {
    KFUSE_RETURN_IF_ERROR(write([&](Database& database) { return delete_entry(database, key); }));
    return data_loss("{}: dropped the damaged entry {}", quote(file_.string()), quote(key));
  }
  return std::make_shared<const std::string>(std::move(row[1]));
}

absl::StatusOr<std::vector<SqliteTier::Entry>> SqliteTier::list() {
  std::vector<Entry> entries;
  KFUSE_RETURN_IF_ERROR(with(reader_, [&](Database& database) {
    KFUSE_ASSIGN_OR_RETURN(std::vector<Database::Row> rows,
                           database.rows("SELECT key, size FROM entries ORDER BY used", {}));
    for (Database::Row& row : rows) {
      Entry& entry = entries.emplace_back(Entry{std::move(row[0])});
      if (!absl::SimpleAtoi(row[1], &entry.size)) return data_loss("an entry has no size");
    }
    return absl::OkStatus();
  }));
  return entries;
}

absl::StatusOr<int64_t> SqliteTier::capacity() {
  int64_t stored = 0;
  KFUSE_RETURN_IF_ERROR(with(reader_, [&](Database& database) {
    KFUSE_ASSIGN_OR_RETURN(stored, stored_capacity(database));
    return absl::OkStatus();
  }));
  return stored;
}

absl::Status SqliteTier::check_file() {
  return with(reader_, [](Database& database) {
    KFUSE_ASSIGN_OR_RETURN(const Database::Row verdict,
                           database.first_row("PRAGMA integrity_check(1)", {}));
    return verdict.at(0) == "ok" ? absl::OkStatus() : data_loss("{}", quote(verdict[0]));
  });
}

absl::Status SqliteTier::prune(std::chrono::system_clock::time_point cutoff, int64_t size) {
  room_.release_reserve();
  absl::Status status = with(writer_, [&](Database& database) {
    return shrink(database, size, time_of_use(cutoff), room_.reserve_size() / 2);
  });
  room_.keep_reserve();
  return status;
}

absl::Status SqliteTier::with(Connection& connection, Body body) {
  const std::lock_guard lock(connection.mutex);
  absl::Status status = attempt(connection.database, body);
  // Even a read needs room, for the index of the log.
  if (absl::IsResourceExhausted(status) && room_.release_reserve()) {
    status = attempt(connection.database, body);
  }
  return with_context(status, quote(file_.string()));
}

absl::Status SqliteTier::attempt(std::optional<Database>& database, Body body) const {
  absl::Status status = open(database);
  if (status.ok()) status = body(*database);
  if (status.ok()) return status;
  if (absl::IsDataLoss(status) && database &&
      !absl::IsFailedPrecondition(format_version(*database).status()) && database->reset().ok()) {
    status = with_context(status, "emptied the damaged database");
    // Other connections would take a file without tables for a damaged one.
    prepare(*database).IgnoreError();
  }
  database.reset();
  return status;
}

absl::Status SqliteTier::write(Body body) {
  return with(writer_, [&](Database& database) {
    absl::Status status = database.transact([&] { return body(database); });
    // The reserve must have room for all that the log holds. SQLite never makes a log smaller.
    if (log_size() > room_.reserve_size() / 2) database.empty_log().IgnoreError();
    return status;
  });
}

absl::Status SqliteTier::open(std::optional<Database>& database) const {
  if (database && !database->has_moved()) return absl::OkStatus();
  database.reset();
  KFUSE_RETURN_IF_ERROR(claim_cache_folder(file_.parent_path()));
  KFUSE_ASSIGN_OR_RETURN(database, Database::open(file_));
  return prepare(*database);
}

absl::Status SqliteTier::prepare(Database& database) const {
  KFUSE_RETURN_IF_ERROR(prepare_database(database));
  KFUSE_ASSIGN_OR_RETURN(const int64_t stored, stored_capacity(database));
  if (stored == capacity_.value_or(stored)) return absl::OkStatus();
  return database.transact(
      [&] { return database.run("UPDATE total SET capacity = ?", {*capacity_}); });
}

SqliteTier::Uses SqliteTier::take_uses() {
  const std::lock_guard lock(uses_mutex_);
  return std::exchange(unsaved_uses_, {});
}

absl::Status SqliteTier::save_uses(Database& database, const Uses& uses) {
  for (const auto& [key, time] : uses) {
    KFUSE_RETURN_IF_ERROR(
        database.run("UPDATE entries SET used = max(used, ?) WHERE key = ?", {time, key}));
  }
  return absl::OkStatus();
}

void SqliteTier::save_uses_until(const std::stop_token& stop) {
  while (true) {
    {
      std::unique_lock lock(uses_mutex_);
      if (!uses_added_.wait(lock, stop, [&] { return !unsaved_uses_.empty(); })) return;
      uses_added_.wait_for(lock, stop, kSaveInterval, [] { return false; });
    }
    const Uses uses = take_uses();
    // A lost use only makes eviction less exact, and the next put reports a failing disk.
    write([&](Database& database) { return save_uses(database, uses); }).IgnoreError();
  }
}

absl::StatusOr<std::unique_ptr<SqliteTier>> open_disk_tier(const std::filesystem::path& folder,
                                                           std::optional<int64_t> capacity) {
  KFUSE_RETURN_IF_ERROR(claim_cache_folder(folder));
  auto tier = std::make_unique<SqliteTier>(folder / kCacheFileName, capacity);
  if (absl::Status status = tier->connect(); absl::IsFailedPrecondition(status)) return status;
  return tier;
}

}  // namespace kfuse
