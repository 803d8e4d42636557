// Writes a compiled program as a kfuse.v1.Plan.
#pragma once

#include "compiler/program/program.h"
#include "kfuse/v1/plan.pb.h"

namespace kfuse {

// Prints each kernel's source. The key, the checksum and the kernels' binaries are left to the
// caller.
v1::Plan write_plan(const Program& program, int arch);

}  // namespace kfuse
