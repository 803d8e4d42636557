// Divides something scarce between tenants, so that none can take it all.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "server/tenant.h"

namespace kfuse {

// What it stands for is given back with its last copy. Null stands for a refusal.
using Ticket = std::shared_ptr<const void>;

// A tenant may hold as much as is still free. So one that is busy gets half, each of two a third,
// and there is always room for a newcomer. This is Choudhury and Hahne's dynamic threshold. A
// tenant that is alone may hold all. Thread-safe, and its tickets may outlive it.
class Shares {
 public:
  explicit Shares(int64_t capacity) : state_(std::make_shared<State>(capacity)) {}

  // `margin` more must be free as well.
  Ticket take(const Tenant& tenant, int64_t amount = 1, int64_t margin = 0);

  // How much each namespace holds, for those that hold any.
  ByNamespace<int64_t> held() const;
  bool is_unused() const { return held().empty(); }

 private:
  struct State {
    explicit State(int64_t capacity) : free(capacity) {}

    std::mutex mutex;
    int64_t free;
    ByNamespace<int64_t> held;
  };

  const std::shared_ptr<State> state_;
};

}  // namespace kfuse
