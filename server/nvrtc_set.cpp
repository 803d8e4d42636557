#include "server/nvrtc_set.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <climits>
#include <set>

#include "support/status.h"

namespace kfuse {
namespace {

absl::StatusOr<int> parse_arch(const std::string& text, const std::vector<int>& known) {
  for (const int arch : known) {
    if (text == fmt::format("sm_{}", arch) || text == std::to_string(arch) ||
        text == fmt::format("{}.{}", arch / 10, arch % 10)) {
      return arch;
    }
  }
  return invalid_argument("unknown architecture {}: this server compiles for sm_{}", quote(text),
                          fmt::join(known, ", sm_"));
}

absl::StatusOr<NvrtcVersion> parse_cuda_version(const std::string& text) {
  if (text.empty()) return NvrtcVersion{INT_MAX};
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('.', 1));
  NvrtcVersion version;
  if (absl::SimpleAtoi(parts.first, &version.major) &&
      absl::SimpleAtoi(parts.second, &version.minor) && version.major > 0 && version.minor >= 0) {
    return version;
  }
  return invalid_argument("the CUDA version {} is not MAJOR.MINOR, such as 12.4", quote(text));
}

}  // namespace

std::string to_string(NvrtcVersion version) {
  return fmt::format("{}.{}", version.major, version.minor);
}

absl::StatusOr<NvrtcSet> NvrtcSet::load(const std::vector<std::filesystem::path>& paths) {
  NvrtcSet set;
  std::set<int> architectures;
  for (const std::filesystem::path& path : paths) {
    KFUSE_ASSIGN_OR_RETURN(const Nvrtc library, Nvrtc::load(path));
    if (std::ranges::count(set.libraries_, library.version(), &Nvrtc::version) > 0) {
      return invalid_argument("{} is a second NVRTC {}", quote(path.native()),
                              to_string(library.version()));
    }
    set.libraries_.push_back(library);
    architectures.insert(library.architectures().begin(), library.architectures().end());
  }
  std::ranges::sort(set.libraries_, {}, &Nvrtc::version);
  set.architectures_.assign(architectures.begin(), architectures.end());
  return set;
}

absl::StatusOr<Toolchain> NvrtcSet::choose(const std::string& arch_text,
                                           const std::string& cuda_version) const {
  KFUSE_ASSIGN_OR_RETURN(const int arch, parse_arch(arch_text, architectures_));
  KFUSE_ASSIGN_OR_RETURN(const NvrtcVersion driver, parse_cuda_version(cuda_version));
  std::vector<Nvrtc> able;
  for (const Nvrtc& library : libraries_) {
    if (std::ranges::binary_search(library.architectures(), arch)) able.push_back(library);
  }
  const auto newer = std::ranges::upper_bound(able, driver, {}, &Nvrtc::version);
  if (newer != able.begin()) return Toolchain{newer[-1].build(), arch};
  // A driver loads the cubins, though not the PTX, of any release of its own major version.
  if (newer->version().major == driver.major) return Toolchain{newer->build(), arch};
  return failed_precondition(
      "a driver for CUDA {} cannot load what NVRTC {}, this server's oldest for sm_{}, compiles: "
      "update the driver{}",
      to_string(driver), to_string(newer->version()), arch,
      driver.major < kOldestNvrtc.major
          ? ""
          : fmt::format(", or give the server an NVRTC {}.x with --nvrtc", driver.major));
}

}  // namespace kfuse
