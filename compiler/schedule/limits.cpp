#include "compiler/schedule/limits.h"

#include "compiler/cost/target.h"
#include "support/status.h"

namespace kfuse {
namespace {

// NVRTC's time grows faster than the code, and a longer kernel saves little more traffic.
constexpr int kMaxOperations = 1024;
// Each access takes a parameter. They stay far below CUDA's 4,096 bytes.
constexpr int kMaxKernelAccesses = 256;
// Within a part, each also takes registers.
constexpr int kMaxPartAccesses = 64;
constexpr int kMaxReductions = kMaxStaticSharedBytes / kSharedBytesPerReduction;

absl::Status at_most(int count, int limit, std::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return resource_exhausted("a kernel holds at most {} {}", limit, what);
}

}  // namespace

absl::Status fits_a_part(const KernelSize& size) {
  // A scan goes through its row a piece at a time, and a reduction needs all of it first.
  if (size.scans > 0 && size.reductions > 0) {
    return resource_exhausted("a scan does not share its loops with a reduction");
  }
  KFUSE_RETURN_IF_ERROR(at_most(size.accesses, kMaxPartAccesses, "loads and stores in one nest"));
  KFUSE_RETURN_IF_ERROR(at_most(size.subscripts, kMaxSubscripts, "subscripts in one nest"));
  return fits_a_kernel(size);
}

absl::Status fits_reductions_over_rows(const Expr& row_length, int reductions) {
  // Half of a block's registers, of which an element takes about three beside its accumulators.
  const int longest = 32768 / (reductions + 3);
  if (row_length.constant() >= 2 && row_length.constant() <= longest) return absl::OkStatus();
  return resource_exhausted(
      "reductions over rows join those along them only for a constant length of 2 to {}", longest);
}

absl::Status fits_a_kernel(const KernelSize& size) {
  KFUSE_RETURN_IF_ERROR(at_most(size.operations, kMaxOperations, "operations"));
  KFUSE_RETURN_IF_ERROR(at_most(size.accesses, kMaxKernelAccesses, "loads and stores"));
  return at_most(size.reductions + size.scans, kMaxReductions, "reductions");
}

}  // namespace kfuse
