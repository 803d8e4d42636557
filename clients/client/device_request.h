// Says in a request which device the plan is for.
#pragma once

#include "clients/runtime/device.h"

namespace kfuse {

namespace v1 {
class CompileRequest;
}

// Gives the request the device's architecture and CUDA version where it has none. If it is then for
// that architecture, it also gets the GPU's limits.
void describe_device(const runtime::Device& device, v1::CompileRequest& request);

}  // namespace kfuse
