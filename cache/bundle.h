// A cache's entries in one file, which carries them to another host.
//
// A bundle is the line "kfuse bundle 1", where 1 is its format version, and then records. A record
// is the sizes of a key and of a sealed entry, each in 8 bytes with the lowest first, and then the
// two. The last has an empty key, and seals the number of the others.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "cache/fleet_keys.h"
#include "cache/sqlite_tier.h"

namespace kfuse {

// Writes the entries whose keys `is_wanted`, and returns how many. Others may use the cache
// meanwhile. Only the user can read it, as plans hold their
// graphs' constants. A failure leaves an older `file` as it was.
absl::StatusOr<int64_t> export_bundle(SqliteTier& cache, const FleetKeys& keys,
                                      const std::filesystem::path& file,
                                      absl::FunctionRef<bool(std::string_view)> is_wanted);

// Adds a bundle's entries, and returns how many. It adds none unless all of the bundle is
// authentic.
absl::StatusOr<int64_t> import_bundle(SqliteTier& cache, const FleetKeys& keys,
                                      const std::filesystem::path& file);

}  // namespace kfuse
