#include "server/request_target.h"

#include <algorithm>
#include <bit>

#include "kfuse/v1/service.pb.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Zero is always permitted, and means that the field is not stated.
absl::Status check_range(std::string_view field, uint64_t value, uint64_t least, uint64_t most) {
  if (value == 0 || (value >= least && value <= most)) return absl::OkStatus();
  return invalid_argument("gpu.{} is {}, and must be from {} to {}", field, value, least, most);
}

}  // namespace

absl::StatusOr<Target> read_target(int arch, const v1::Gpu& gpu) {
  KFUSE_RETURN_IF_ERROR(check_range("multiprocessors", gpu.multiprocessors(), 1, 4096));
  KFUSE_RETURN_IF_ERROR(check_range("shared_bytes_per_block", gpu.shared_bytes_per_block(),
                                    kMaxStaticSharedBytes, 16 << 20));
  KFUSE_RETURN_IF_ERROR(check_range("l2_bytes", gpu.l2_bytes(), 1, uint64_t{1} << 40));
  Target target{.arch = arch};
  if (gpu.multiprocessors() != 0) target.multiprocessors = static_cast<int>(gpu.multiprocessors());
  if (gpu.shared_bytes_per_block() != 0)
    target.shared_bytes_per_block = static_cast<int>(gpu.shared_bytes_per_block());
  if (gpu.l2_bytes() != 0) target.l2_bytes = static_cast<int64_t>(std::bit_floor(gpu.l2_bytes()));
  if (gpu.max_cluster_blocks() != 0) {
    target.max_cluster_blocks = static_cast<int>(
        std::min<uint32_t>(std::bit_floor(gpu.max_cluster_blocks()), target.max_cluster_blocks));
  }
  return target;
}

}  // namespace kfuse
