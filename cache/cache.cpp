#include "cache/cache.h"

#include <algorithm>
#include <utility>

#include "cache/memory_tier.h"
#include "cache/sqlite_tier.h"
#include "support/status.h"

namespace kfuse {

absl::StatusOr<Cache> Cache::open(const std::filesystem::path& folder,
                                  std::optional<int64_t> capacity, std::unique_ptr<Tier> shared,
                                  Listener listener) {
  constexpr int64_t kMemoryCapacity = int64_t{128} << 20;
  std::vector<std::unique_ptr<Tier>> tiers;
  tiers.push_back(
      std::make_unique<MemoryTier>(std::min(capacity.value_or(INT64_MAX), kMemoryCapacity)));
  KFUSE_ASSIGN_OR_RETURN(tiers.emplace_back(), open_disk_tier(folder, capacity));
  if (shared != nullptr) tiers.push_back(std::move(shared));
  return Cache(std::move(tiers), std::move(listener));
}

Cache::Cache(std::vector<std::unique_ptr<Tier>> tiers, Listener listener)
    : tiers_(std::move(tiers)), listener_(std::move(listener)) {}

CachedBytes Cache::get(const std::string& key, Reach reach) {
  for (size_t level = 0; level < tiers_within(reach); ++level) {
    Tier& tier = *tiers_[level];
    const absl::StatusOr<CachedBytes> found = tier.get(key);
    report(tier, found.status());
    if (!found.ok() || *found == nullptr) continue;
    if (listener_.on_hit) listener_.on_hit(tier);
    put_in_first(level, key, *found);
    while (++level < tiers_.size()) tiers_[level]->touch(key, *found);
    return *found;
  }
  return nullptr;
}

void Cache::put(const std::string& key, const CachedBytes& bytes) {
  put_in_first(tiers_.size(), key, bytes);
}

absl::Status Cache::erase(std::span<const std::string> keys, Reach reach) {
  absl::Status status;
  for (size_t level = tiers_within(reach); level-- > 0;) {
    const absl::Status erased = tiers_[level]->erase(keys);
    report(*tiers_[level], erased);
    status.Update(erased);
  }
  return status;
}

size_t Cache::tiers_within(Reach reach) const {
  if (reach == Reach::kMemory) return 1;
  if (reach == Reach::kFleet) return tiers_.size();
  return std::ranges::find_if(tiers_, &Tier::is_shared) - tiers_.begin();
}

void Cache::put_in_first(size_t count, const std::string& key, const CachedBytes& bytes) {
  while (count-- > 0) report(*tiers_[count], tiers_[count]->put(key, bytes));
}

void Cache::report(const Tier& tier, const absl::Status& status) const {
  if (!status.ok() && listener_.on_failure) listener_.on_failure(tier, status);
}

}  // namespace kfuse
