// Asks the driver what a GPU's architecture does not tell.
#pragma once

#include "clients/runtime/cuda_driver.h"
#include "clients/runtime/device.h"

namespace kfuse::runtime {

// What the driver cannot say is 0. It is asked once for each context, since the question about
// clusters loads a kernel. Thread-safe, and disturbs no capture.
GpuLimits limits_of(const CudaContext& context, int arch);

}  // namespace kfuse::runtime
