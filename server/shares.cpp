#include "server/shares.h"

namespace kfuse {

Ticket Shares::take(const Tenant& tenant, int64_t amount, int64_t margin) {
  const std::lock_guard lock(state_->mutex);
  const auto own = state_->held.find(tenant.name_space);
  const int64_t counted = tenant.is_alone || own == state_->held.end() ? 0 : own->second;
  if (counted + amount + margin > state_->free) return nullptr;
  state_->free -= amount;
  state_->held[tenant.name_space] += amount;
  return {state_.get(), [state = state_, name_space = tenant.name_space, amount](const void*) {
            const std::lock_guard returning(state->mutex);
            state->free += amount;
            state->held[name_space] -= amount;
            if (state->held[name_space] == 0) state->held.erase(name_space);
          }};
}

ByNamespace<int64_t> Shares::held() const {
  const std::lock_guard lock(state_->mutex);
  return state_->held;
}

}  // namespace kfuse
