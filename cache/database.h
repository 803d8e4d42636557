// A connection to SQLite, with statuses for its errors.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/descriptor.h"

struct sqlite3;

namespace kfuse {

// For one thread at a time. A damaged file gives DATA_LOSS, a full disk RESOURCE_EXHAUSTED, and any
// other failure UNAVAILABLE.
//
// Before 3.51.3, SQLite can lose pages if one connection commits while another starts a checkpoint
// (https://sqlite.org/wal.html#walresetbug), as its own locks let the two overlap. So connections
// do either only in their turn, which is a flock on the file's folder.
class Database {
 public:
  // Text is bound as a blob.
  using Parameter = std::variant<int64_t, std::string_view>;
  using Parameters = std::initializer_list<Parameter>;
  // The bytes of each column. A query that finds nothing gives no columns.
  using Row = std::vector<std::string>;

  // Creates the file if it is missing. Only the user can then read it.
  static absl::StatusOr<Database> open(const std::filesystem::path& file);

  // Runs any number of statements that have no parameters.
  absl::Status run_script(const std::string& sql);

  // Each runs one statement.
  absl::Status run(const char* sql, Parameters parameters);
  absl::StatusOr<Row> first_row(const char* sql, Parameters parameters);
  absl::StatusOr<std::vector<Row>> rows(const char* sql, Parameters parameters);
  absl::StatusOr<int64_t> integer(const char* sql);

  // Runs `body` in this connection's turn. Whatever writes must run so.
  absl::Status in_turn(absl::FunctionRef<absl::Status()> body);
  // The same, and undoes its work if it fails.
  absl::Status transact(absl::FunctionRef<absl::Status()> body);

  // Moves all of the write-ahead log into the file, and gives the log's room back.
  absl::Status empty_log();
  // Whether the file has been deleted or replaced since it was opened.
  bool has_moved() const;

  // Turns on write-ahead logging, under which readers and a writer do not wait for each other.
  absl::Status use_write_ahead_log();

  // Empties the database, however damaged, in a way that is safe for its other connections.
  absl::Status reset();

 private:
  explicit Database(sqlite3* handle);

  absl::Status check(int result) const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  Descriptor folder_;
};

}  // namespace kfuse
