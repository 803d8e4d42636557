// The largest kernel that the schedules accept. The planner asks before it grows a group.
#pragma once

#include <absl/status/status.h>

#include "compiler/ir/graph.h"

namespace kfuse {

// The most static shared memory that the team of a reduction or a scan uses.
inline constexpr int kSharedBytesPerReduction = 6 << 10;
// How many of those a reduction counts as. A mean keeps three values a thread.
inline int weight_of_reduction(Primitive combiner, DType dtype) {
  return combiner == Primitive::kMean && dtype == DType::kF64 ? 2 : 1;
}

// A kernel's buffers and symbols, beside the status word, in the 4 KiB that every GPU allows.
inline constexpr int kMaxParameters = 511;

// Variables are bits of a 64-bit mask.
inline constexpr int kMaxSubscripts = 64 - kFirstSubscript;

struct KernelSize {
  int operations = 0;
  int accesses = 0;
  int reductions = 0;
  int scans = 0;
  int subscripts = 0;

  friend KernelSize operator+(const KernelSize& a, const KernelSize& b) {
    return {a.operations + b.operations, a.accesses + b.accesses, a.reductions + b.reductions,
            a.scans + b.scans, a.subscripts + b.subscripts};
  }
};

// An error's message names the limit.
absl::Status fits_a_part(const KernelSize& size);
// For a part that also has so many reductions over its rows, whose accumulators stay in registers.
absl::Status fits_reductions_over_rows(const Expr& row_length, int reductions);
// For the sum of a kernel's parts, of which twins count once.
absl::Status fits_a_kernel(const KernelSize& size);

}  // namespace kfuse
