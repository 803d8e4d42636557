// The GPU that a request describes, as the compiler's target.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/cost/target.h"

namespace kfuse {

namespace v1 {
class Gpu;
}

// Rounds as service.proto says. INVALID_ARGUMENT if no GPU is as described.
absl::StatusOr<Target> read_target(int arch, const v1::Gpu& gpu);

}  // namespace kfuse
