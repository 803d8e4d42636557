#include "server/timing_leases.h"

namespace kfuse {

bool TimingLeases::claim(const std::string& key, const std::string& holder) {
  const std::optional<bool> verdict =
      fleet_ != nullptr ? fleet_->claim_for(holder, key, term_) : std::nullopt;
  return verdict ? *verdict : claim_here(key, holder);
}

void TimingLeases::release(const std::string& key, const std::string& holder) {
  if (fleet_ != nullptr) fleet_->release_for(holder, key);
  const std::lock_guard lock(mutex_);
  const auto lease = own_.find(key);
  if (lease != own_.end() && lease->second.holder == holder) own_.erase(lease);
}

bool TimingLeases::claim_here(const std::string& key, const std::string& holder) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (own_.size() >= next_sweep_) {
    absl::erase_if(own_, [&](const auto& entry) { return entry.second.end <= now; });
    next_sweep_ = 2 * own_.size() + 1;
  }
  Lease& lease = own_[key];
  if (lease.end > now && lease.holder != holder) return false;
  lease = {holder, now + term_};
  return true;
}

}  // namespace kfuse
