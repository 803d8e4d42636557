// What an error says of another try, beside its code.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>

namespace kfuse {

struct ErrorMark {
  absl::Status on(absl::Status error) const {
    error.SetPayload(name, absl::Cord());
    return error;
  }
  bool is_on(const absl::Status& error) const { return error.GetPayload(name).has_value(); }

  const char* name;
};

// Another replica, or a later try, may not give it.
inline constexpr ErrorMark kWorthRetrying{"kfuse/retry"};
// It cost a worker, and the same job would cost another.
inline constexpr ErrorMark kWorthRemembering{"kfuse/remember"};

}  // namespace kfuse
