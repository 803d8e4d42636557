// One level of the cache: a map from keys to bytes that may forget any entry.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kfuse {

// An entry's bytes, which stay valid after it is evicted. Null stands for a miss.
using CachedBytes = std::shared_ptr<const std::string>;

// Thread-safe. A tier that has failed tries again on the next call.
class Tier {
 public:
  virtual ~Tier() = default;

  // For metrics, such as "memory".
  virtual std::string_view name() const = 0;
  // Whether other hosts use it too.
  virtual bool is_shared() const { return false; }

  // The bytes on a hit, which counts as a use; null on a miss; an error if the tier cannot tell.
  virtual absl::StatusOr<CachedBytes> get(const std::string& key) = 0;

  // Adds or replaces an entry. One that is larger than the whole tier is passed over.
  virtual absl::Status put(const std::string& key, const CachedBytes& bytes) = 0;

  // Removes those of these entries that it has.
  virtual absl::Status erase(std::span<const std::string> keys) = 0;

  // Counts a use of an entry that a faster tier served. It never waits for I/O.
  virtual void touch(const std::string& key, const CachedBytes& bytes) = 0;
};

}  // namespace kfuse
