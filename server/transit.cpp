#include "server/transit.h"

#include <algorithm>
#include <utility>

#include "server/error_marks.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr int64_t kSmallMessage = 256 << 10;
// Plans may be far larger than their requests.
constexpr int64_t kLeastRoom = 64 << 20;

}  // namespace

Transit::Transit(int64_t largest)
    : largest_(std::max(largest, kLeastRoom)),
      small_(largest_ / 4),
      large_(largest_ + largest_ / 4) {}

// The margin keeps messages of one size from using up the room of those that are smaller.
absl::StatusOr<Ticket> Transit::take(const Tenant& tenant, int64_t bytes) {
  const int64_t amount = std::clamp<int64_t>(bytes, 1, largest_);
  Shares& room = amount <= kSmallMessage ? small_ : large_;
  if (Ticket ticket = room.take(tenant, amount, amount / 4)) return ticket;
  return kWorthRetrying.on(resource_exhausted(
      "the server is at its limit on bytes in flight, and has no room for {} more", bytes));
}

absl::StatusOr<CachedBytes> Transit::hold(const Tenant& tenant, const std::string& entry,
                                          CachedBytes bytes) {
  const std::lock_guard lock(mutex_);
  if (held_.size() >= next_sweep_) {
    absl::erase_if(held_, [](const auto& pair) { return pair.second.expired(); });
    next_sweep_ = 2 * held_.size() + 64;
  }
  std::weak_ptr<const std::string>& known = held_[entry];
  if (CachedBytes shared = known.lock()) return shared;
  KFUSE_ASSIGN_OR_RETURN(Ticket room, take(tenant, std::ssize(*bytes)));
  const auto owner =
      std::make_shared<std::pair<Ticket, CachedBytes>>(std::move(room), std::move(bytes));
  CachedBytes shared(owner, owner->second.get());
  known = shared;
  return shared;
}

}  // namespace kfuse
