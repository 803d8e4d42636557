// The cache's tier in memory.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <list>
#include <mutex>
#include <string>

#include "cache/tier.h"

namespace kfuse {

// Keeps the most recently used entries whose keys and bytes fit `capacity`. Thread-safe.
class MemoryTier final : public Tier {
 public:
  explicit MemoryTier(int64_t capacity) : capacity_(capacity) {}

  std::string_view name() const override { return "memory"; }
  absl::StatusOr<CachedBytes> get(const std::string& key) override;
  absl::Status put(const std::string& key, const CachedBytes& bytes) override;
  absl::Status erase(std::span<const std::string> keys) override;
  void touch(const std::string& key, const CachedBytes&) override { use(key); }

  // As get, which cannot fail.
  CachedBytes use(const std::string& key);

 private:
  struct Entry {
    std::string key;
    CachedBytes bytes;

    int64_t size() const { return key.size() + bytes->size(); }
  };
  using Position = std::list<Entry>::iterator;

  void drop(Position entry);

  const int64_t capacity_;
  std::mutex mutex_;
  int64_t size_ = 0;
  std::list<Entry> entries_;  // The least recently used is first.
  absl::flat_hash_map<std::string, Position> positions_;
};

}  // namespace kfuse
