#include "cache/database.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "support/status.h"

namespace kfuse {
namespace {

// How long to wait for another process's write.
constexpr std::chrono::milliseconds kBusyTimeout{2000};

int bind_parameter(sqlite3_stmt* statement, int position, const Database::Parameter& parameter) {
  if (const auto* number = std::get_if<int64_t>(&parameter)) {
    return sqlite3_bind_int64(statement, position, *number);
  }
  const auto bytes = std::get<std::string_view>(parameter);
  return sqlite3_bind_blob64(statement, position, bytes.data(), bytes.size(), SQLITE_STATIC);
}

// By name, since closing any descriptor of a file would drop SQLite's locks on it. The files that
// SQLite makes later get the database's mode.
void keep_private(const std::filesystem::path& file) {
  constexpr mode_t kMode = S_IRUSR | S_IWUSR;
  mknod(file.c_str(), S_IFREG | kMode, 0);
  for (const char* suffix : {"", "-wal", "-shm"}) chmod((file.native() + suffix).c_str(), kMode);
}

}  // namespace

Database::Database(sqlite3* handle) : handle_(handle, sqlite3_close) {}

absl::StatusOr<Database> Database::open(const std::filesystem::path& file) {
  keep_private(file);
  sqlite3* handle = nullptr;
  const int result =
      sqlite3_open_v2(file.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  Database database(handle);
  KFUSE_RETURN_IF_ERROR(database.check(result));
  KFUSE_ASSIGN_OR_RETURN(database.folder_, open_file(file.parent_path() / ".", O_DIRECTORY));
  sqlite3_busy_timeout(handle, kBusyTimeout.count());
  return database;
}

absl::Status Database::run_script(const std::string& sql) {
  return check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

absl::Status Database::run(const char* sql, Parameters parameters) {
  return first_row(sql, parameters).status();
}

absl::StatusOr<Database::Row> Database::first_row(const char* sql, Parameters parameters) {
  KFUSE_ASSIGN_OR_RETURN(std::vector<Row> all, rows(sql, parameters));
  return all.empty() ? Row() : std::move(all[0]);
}

absl::StatusOr<std::vector<Database::Row>> Database::rows(const char* sql, Parameters parameters) {
  sqlite3_stmt* statement = nullptr;
  KFUSE_RETURN_IF_ERROR(check(sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr)));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  int position = 0;
  for (const Parameter& parameter : parameters) {
    KFUSE_RETURN_IF_ERROR(check(bind_parameter(statement, ++position, parameter)));
  }
  std::vector<Row> all;
  int result = 0;
  while ((result = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = all.emplace_back();
    for (int column = 0; column < sqlite3_data_count(statement); ++column) {
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
      row.emplace_back(bytes, bytes + sqlite3_column_bytes(statement, column));
    }
  }
  KFUSE_RETURN_IF_ERROR(check(result));
  return all;
}

absl::StatusOr<int64_t> Database::integer(const char* sql) {
  KFUSE_ASSIGN_OR_RETURN(const Row row, first_row(sql, {}));
  int64_t number = 0;
  if (row.empty() || !absl::SimpleAtoi(row[0], &number)) {
    return data_loss("\"{}\" gives no integer", sql);
  }
  return number;
}

absl::Status Database::in_turn(absl::FunctionRef<absl::Status()> body) {
  const auto deadline = std::chrono::steady_clock::now() + kBusyTimeout;
  while (!lock_file(folder_, LOCK_EX | LOCK_NB)) {
    if (std::chrono::steady_clock::now() > deadline) return system_failure("lock its folder");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  absl::Status status = body();
  lock_file(folder_, LOCK_UN);
  return status;
}

absl::Status Database::transact(absl::FunctionRef<absl::Status()> body) {
  return in_turn([&] {
    KFUSE_RETURN_IF_ERROR(run_script("BEGIN IMMEDIATE"));
    absl::Status status = body();
    if (status.ok()) status = run_script("COMMIT");
    // After some errors SQLite has rolled back already, and then this fails harmlessly.
    if (!status.ok()) run_script("ROLLBACK").IgnoreError();
    return status;
  });
}

absl::Status Database::empty_log() {
  return in_turn([&] { return run_script("PRAGMA wal_checkpoint(TRUNCATE)"); });
}

bool Database::has_moved() const {
  int verdict = 0;
  sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &verdict);
  return verdict != 0;
}

absl::Status Database::use_write_ahead_log() {
  // When two processes switch a new file at once, SQLite fails one without waiting.
  const auto deadline = std::chrono::steady_clock::now() + kBusyTimeout;
  while (true) {
    absl::Status status = run_script("PRAGMA journal_mode = WAL");
    if (sqlite3_errcode(handle_.get()) != SQLITE_BUSY) return status;
    if (std::chrono::steady_clock::now() > deadline) return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

absl::Status Database::reset() {
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_RESET_DATABASE, 1, nullptr);
  absl::Status status = in_turn([&] { return run_script("VACUUM"); });
  sqlite3_db_config(handle_.get(), SQLITE_DBCONFIG_RESET_DATABASE, 0, nullptr);
  return status;
}

absl::Status Database::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_DONE) return absl::OkStatus();
  const int cause = sqlite3_system_errno(handle_.get());
  const bool is_system_error = result == SQLITE_IOERR || result == SQLITE_CANTOPEN;
  if (result == SQLITE_FULL || (is_system_error && (cause == ENOSPC || cause == EDQUOT))) {
    return resource_exhausted("the disk is full");
  }
  // Given fixed and valid SQL, SQLITE_ERROR and SQLITE_CONSTRAINT also mean that the file is wrong.
  const bool damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB ||
                       result == SQLITE_ERROR || result == SQLITE_CONSTRAINT;
  return {damaged ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
          sqlite3_errmsg(handle_.get())};
}

}  // namespace kfuse
