// Compiles the source of a generated kernel.
#pragma once

#include "codegen/nvrtc/nvrtc.h"

namespace kfuse {

// ptxas may spill a few registers to fit one more block on a multiprocessor. Such a kernel is
// compiled again, with the word that one block is enough. Said to every kernel, that would make
// some take three times the registers.
absl::StatusOr<KernelBinary> compile_kernel(const Nvrtc& nvrtc, const std::string& source,
                                            int arch);

}  // namespace kfuse
