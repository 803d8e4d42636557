#include "cache/memory_tier.h"

#include <utility>

namespace kfuse {

absl::StatusOr<CachedBytes> MemoryTier::get(const std::string& key) { return use(key); }

absl::Status MemoryTier::put(const std::string& key, const CachedBytes& bytes) {
  Entry entry{key, bytes};
  const std::lock_guard lock(mutex_);
  if (const auto old = positions_.find(key); old != positions_.end()) drop(old->second);
  if (entry.size() > capacity_) return absl::OkStatus();
  size_ += entry.size();
  positions_[key] = entries_.insert(entries_.end(), std::move(entry));
  while (size_ > capacity_) drop(entries_.begin());
  return absl::OkStatus();
}

absl::Status MemoryTier::erase(std::span<const std::string> keys) {
  const std::lock_guard lock(mutex_);
  for (const std::string& key : keys) {
    if (const auto found = positions_.find(key); found != positions_.end()) drop(found->second);
  }
  return absl::OkStatus();
}

CachedBytes MemoryTier::use(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = positions_.find(key);
  if (found == positions_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->bytes;
}

void MemoryTier::drop(Position entry) {
  size_ -= entry->size();
  positions_.erase(entry->key);
  entries_.erase(entry);
}

}  // namespace kfuse
