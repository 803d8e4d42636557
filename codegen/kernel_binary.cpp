#include "codegen/kernel_binary.h"

#include "codegen/printer.h"
#include "support/status.h"

namespace kfuse {

absl::StatusOr<KernelBinary> compile_kernel(const Nvrtc& nvrtc, const std::string& source,
                                            int arch) {
  KFUSE_ASSIGN_OR_RETURN(KernelBinary first, nvrtc.compile(source, arch));
  if (first.spill_bytes == 0) return first;
  const std::optional<std::string> roomier = needing_registers(source);
  if (!roomier) return first;
  KFUSE_ASSIGN_OR_RETURN(KernelBinary second, nvrtc.compile(*roomier, arch));
  return second.spill_bytes < first.spill_bytes ? std::move(second) : std::move(first);
}

}  // namespace kfuse
