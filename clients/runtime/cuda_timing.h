// Times trials on a GPU, with its own events.
#pragma once

#include <absl/status/statusor.h>

#include <span>

#include "clients/runtime/cuda_driver.h"
#include "clients/runtime/device.h"

namespace kfuse::runtime {

// Device::time, for trials that `device` has loaded in `context`. All their runs have finished when
// it returns, and it waits for no other stream. A process's threads take turns.
absl::StatusOr<TrialTimes> time_on_gpu(const CudaContext& context, const Device& device,
                                       std::span<const Executable* const> trials);

}  // namespace kfuse::runtime
