#include "clients/client/device_request.h"

#include <absl/strings/str_replace.h>

#include "kfuse/v1/service.pb.h"

namespace kfuse {
namespace {

// "90" for each of "sm_90", "90" and "9.0".
std::string arch_digits(const std::string& arch) {
  return absl::StrReplaceAll(arch, {{"sm_", ""}, {".", ""}});
}

}  // namespace

void describe_device(const runtime::Device& device, v1::CompileRequest& request) {
  if (request.arch().empty()) request.set_arch(device.arch());
  if (request.cuda_version().empty()) request.set_cuda_version(device.cuda_version());
  if (arch_digits(request.arch()) != arch_digits(device.arch())) return;
  const runtime::GpuLimits limits = device.limits();
  if (limits == runtime::GpuLimits{}) return;
  v1::Gpu& gpu = *request.mutable_gpu();
  gpu.set_multiprocessors(limits.multiprocessors);
  gpu.set_shared_bytes_per_block(limits.shared_bytes_per_block);
  gpu.set_l2_bytes(limits.l2_bytes);
  gpu.set_max_cluster_blocks(limits.max_cluster_blocks);
}

}  // namespace kfuse
