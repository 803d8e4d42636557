// Lets the hosts of a fleet agree on which of them makes an entry.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cache/redis.h"

namespace kfuse {

// A lease lapses unless its holder renews it, so one that dies or hangs holds nobody up for long.
// Leases only save work: two holders of one would make the same entry twice. So where Redis gives
// no verdict, every claim succeeds. Thread-safe; all of a process's threads are one holder.
class Leases {
 public:
  // Told when Redis is up and yet refuses a claim, as it does for a user who may not run scripts.
  using Listener = std::function<void(const absl::Status&)>;

  Leases(std::shared_ptr<Redis> redis, std::chrono::milliseconds term, Listener on_refusal);

  std::chrono::milliseconds term() const { return term_; }

  // Takes or renews the lease on `key`. False if another holds it.
  bool claim(const std::string& key);
  void release(const std::string& key);

  // The same on behalf of some other holder, with a term of its own. None if Redis gives no
  // verdict.
  std::optional<bool> claim_for(const std::string& holder, const std::string& key,
                                std::chrono::milliseconds term);
  void release_for(const std::string& holder, const std::string& key);

 private:
  const std::shared_ptr<Redis> redis_;
  const std::chrono::milliseconds term_;
  const std::string holder_;
  const Listener on_refusal_;
};

}  // namespace kfuse
