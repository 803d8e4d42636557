// A cache of bytes by key, in tiers from the fastest to the slowest.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/tier.h"

namespace kfuse {

// Thread-safe. A tier that fails is reported and passed over, so only `erase` can fail.
class Cache {
 public:
  // Each is called on the thread that met the event.
  struct Listener {
    std::function<void(const Tier&)> on_hit;
    std::function<void(const Tier&, const absl::Status&)> on_failure;
  };

  // How far an operation goes: to the first tier, to those of this host, or to the shared ones too.
  enum class Reach : uint8_t { kMemory, kHost, kFleet };

  // Memory, then what open_disk_tier gives for `folder` and `capacity`, then `shared` if there is
  // one.
  static absl::StatusOr<Cache> open(const std::filesystem::path& folder,
                                    std::optional<int64_t> capacity, std::unique_ptr<Tier> shared,
                                    Listener listener);

  Cache(std::vector<std::unique_ptr<Tier>> tiers, Listener listener);

  // Null on a miss. A hit is copied to the faster tiers, and counts as a use in the slower ones.
  CachedBytes get(const std::string& key, Reach reach = Reach::kFleet);

  // The slowest tier comes first, so that no hit gives an entry that is still on its way there.
  void put(const std::string& key, const CachedBytes& bytes);

  // The slowest tier comes first, so that no hit copies an entry back from it.
  absl::Status erase(std::span<const std::string> keys, Reach reach);

  const std::vector<std::unique_ptr<Tier>>& tiers() const { return tiers_; }

 private:
  size_t tiers_within(Reach reach) const;
  void put_in_first(size_t count, const std::string& key, const CachedBytes& bytes);
  void report(const Tier& tier, const absl::Status& status) const;

  std::vector<std::unique_ptr<Tier>> tiers_;
  Listener listener_;
};

}  // namespace kfuse
