// A server's NVRTC libraries, and which of them a request gets.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "codegen/nvrtc/nvrtc.h"

namespace kfuse {

// What a kernel is compiled with, and for.
struct Toolchain {
  std::string nvrtc;  // Its build.
  int arch = 0;       // 90 for sm_90.
};

// "13.0"
std::string to_string(NvrtcVersion version);

// Immutable.
class NvrtcSet {
 public:
  // No two may have the same version.
  static absl::StatusOr<NvrtcSet> load(const std::vector<std::filesystem::path>& paths);

  // Both rise.
  const std::vector<Nvrtc>& libraries() const { return libraries_; }
  const std::vector<int>& architectures() const { return architectures_; }

  // Chooses by a request's `arch` and `cuda_version`, as service.proto says.
  absl::StatusOr<Toolchain> choose(const std::string& arch, const std::string& cuda_version) const;

 private:
  NvrtcSet() = default;

  std::vector<Nvrtc> libraries_;
  std::vector<int> architectures_;
};

}  // namespace kfuse
