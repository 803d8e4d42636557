#include "cache/folder.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "support/environment.h"
#include "support/status.h"

namespace kfuse {
namespace {

namespace fs = std::filesystem;

// Unlike fs::create_directories, leaves no moment in which the umask lets others in.
std::error_code create_private_folders(const fs::path& folder) {
  fs::path prefix;
  for (const fs::path& part : folder) {
    prefix /= part;
    if (mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return {errno, std::generic_category()};
    }
  }
  return {};
}

// A folder that does not exist is judged by the nearest one above it that does.
bool is_on_network(fs::path folder) {
  constexpr uint32_t kBeeGfs = 0x19830326;
  constexpr uint32_t kGpfs = 0x47504653;
  constexpr uint32_t kLustre = 0x0BD00BD0;
  constexpr uint32_t kPanFs = 0xAAD7AAEA;
  constexpr uint32_t kWeka = 0x18031977;
  constexpr auto kKinds = std::to_array<uint32_t>(
      {AFS_FS_MAGIC, AFS_SUPER_MAGIC, CEPH_SUPER_MAGIC, CIFS_SUPER_MAGIC, NFS_SUPER_MAGIC,
       SMB2_SUPER_MAGIC, kBeeGfs, kGpfs, kLustre, kPanFs, kWeka});
  struct statfs info{};
  while (statfs((folder / ".").c_str(), &info) != 0 && folder.has_relative_path()) {
    folder = folder.parent_path();
  }
  return std::ranges::count(kKinds, static_cast<uint32_t>(info.f_type)) > 0;
}

fs::path unless_on_network(const fs::path& folder) {
  return is_on_network(folder) ? fs::path(fmt::format("/var/tmp/kfuse-cache-{}", geteuid()))
                               : folder;
}

}  // namespace

absl::StatusOr<fs::path> default_cache_folder() {
  if (const fs::path named = environment_variable("KFUSE_CACHE_DIR"); !named.empty()) {
    std::error_code error;
    fs::path folder = fs::absolute(named, error);
    if (error) return failed_precondition("cannot locate $KFUSE_CACHE_DIR: {}", error.message());
    return folder;
  }
  // The XDG specification says to ignore a relative path.
  if (const fs::path home = environment_variable("XDG_CACHE_HOME"); home.is_absolute()) {
    return unless_on_network(home / "kfuse");
  }
  if (const fs::path home = environment_variable("HOME"); home.is_absolute()) {
    return unless_on_network(home / ".cache" / "kfuse");
  }
  return failed_precondition("there is no home folder to keep the cache in: set KFUSE_CACHE_DIR");
}

absl::Status claim_folder(const fs::path& folder) {
  const std::string name = quote(folder.string());
  if (const std::error_code error = create_private_folders(folder)) {
    return failed_precondition("cannot create the folder {}: {}", name, error.message());
  }
  struct stat info{};
  if (stat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) {
    return failed_precondition("{} is not a folder", name);
  }
  // Whoever owns a link can point it elsewhere later.
  struct stat link{};
  lstat(folder.c_str(), &link);
  if (info.st_uid != geteuid() || (link.st_uid != geteuid() && link.st_uid != 0)) {
    return failed_precondition("refusing the folder {}: it belongs to another user", name);
  }
  if ((info.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return failed_precondition("refusing the folder {}: others can write to it (chmod go-w)", name);
  }
  return absl::OkStatus();
}

absl::Status claim_cache_folder(const fs::path& folder) {
  if (!is_on_network(folder)) return claim_folder(folder);
  return failed_precondition(
      "refusing the folder {}: it is on a network file system, where SQLite's write-ahead log is "
      "unsafe; name a local one",
      quote(folder.string()));
}

}  // namespace kfuse
