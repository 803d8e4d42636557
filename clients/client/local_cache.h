// The plans that a client keeps on its own disk, so that a warm restart needs no server.
#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <optional>
#include <string>

#include "clients/client/settings.h"

namespace kfuse {

// The place of one request's plan. Plans are filed under the build that made them, and only those
// of the build that the server last had are found. Any failure is a miss. Thread-safe, and safe in
// a forked child: the database is open only during a call.
class LocalEntry {
 public:
  LocalEntry(const ClientSettings& settings, const v1::CompileRequest& request);

  // `build` is the server's, and is recorded. With none, the one that was last recorded counts.
  std::optional<std::string> get(const std::optional<std::string>& build) const;
  // Records `build` too, and returns whether it could.
  bool put(const std::string& build, const std::string& plan) const;

 private:
  std::string key_under(const std::string& build) const;

  std::filesystem::path folder_;  // Empty if there is no local cache.
  std::string server_key_;        // Of the entry that holds the build.
  std::string request_hash_;
};

// Removes every local copy of the plan with this key.
absl::Status purge_local_plan(const ClientSettings& settings, const std::string& key);

// A framework's own records of its graphs. They may hold code for the host, so they lie in a folder
// of that name within the default one, which no server and no bundle of that one reads.
std::optional<std::string> get_framework_entry(const char* framework, const std::string& key);
void put_framework_entry(const char* framework, const std::string& key, std::string bytes);

}  // namespace kfuse
