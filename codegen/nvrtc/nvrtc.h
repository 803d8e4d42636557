// Compiles CUDA C++ to PTX and cubin with an NVRTC library that is loaded at run time.
//
// An Nvrtc is a cheap, copyable value that any number of threads may use at once. A library, once
// loaded, stays loaded until the process ends. Several versions may be loaded side by side.
#pragma once

#include <absl/status/statusor.h>

#include <compare>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace kfuse {

struct NvrtcVersion {
  int major = 0;
  int minor = 0;

  auto operator<=>(const NvrtcVersion&) const = default;
};

inline constexpr NvrtcVersion kOldestNvrtc{12, 0};

// What one compilation gives. Where the source has several kernels, each figure is the largest.
struct KernelBinary {
  std::string ptx;    // Text, without a closing NUL.
  std::string cubin;  // Assembled from `ptx`.
  int registers = 0;
  int spill_bytes = 0;   // Spill stores plus spill loads.
  int shared_bytes = 0;  // Static shared memory.
};

class Nvrtc {
 public:
  // Loads NVRTC 12 or later from the file at `path`, and the builtins library beside it.
  // FAILED_PRECONDITION says why it could not.
  static absl::StatusOr<Nvrtc> load(const std::filesystem::path& path);

  NvrtcVersion version() const;
  // Such as "13.0.88". Two builds of one version may compile a source to different bytes.
  const std::string& build() const;

  // The architectures it compiles for, ascending: 90 stands for sm_90.
  const std::vector<int>& architectures() const;

  // Compiles `source`, which includes no header, for sm_`arch`. The same build, source and
  // architecture always give the same bytes. No multiply and add are contracted: only an explicit
  // fma is fused. INVALID_ARGUMENT names an unsupported architecture or carries the compiler's log.
  absl::StatusOr<KernelBinary> compile(const std::string& source, int arch) const;

 private:
  struct Library;

  explicit Nvrtc(std::shared_ptr<const Library> library) : library_(std::move(library)) {}

  std::shared_ptr<const Library> library_;
};

// $KFUSE_NVRTC if it is set, else the library that was found when kfuse was built.
std::filesystem::path default_nvrtc_path();

}  // namespace kfuse
