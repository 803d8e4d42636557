#include "cache/disk_room.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "support/descriptor.h"

namespace kfuse {
namespace {

// A file system that gives no size is taken to have no end.
std::filesystem::space_info space_of(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  constexpr uintmax_t kEndless = uintmax_t{1} << 60;
  return error || space.capacity == 0 ? decltype(space){kEndless, kEndless, kEndless} : space;
}

}  // namespace

int64_t DiskRoom::available() const { return space_of(folder_).available; }

int64_t DiskRoom::reserve_size() const {
  return std::min<int64_t>(8 << 20, space_of(folder_).capacity / 8);
}

void DiskRoom::keep_reserve() const {
  const int64_t size = reserve_size();
  struct stat held{};
  if (stat(reserve().c_str(), &held) == 0 && held.st_blocks * S_BLKSIZE >= size) return;
  if (available() < 2 * size) return;
  // The blocks lie past the file's end, so that copies and images of the folder leave them out.
  if (const auto file = open_file(reserve(), O_WRONLY | O_CREAT); file.ok()) {
    fallocate(file->number(), FALLOC_FL_KEEP_SIZE, 0, size);
  }
}

bool DiskRoom::release_reserve() const { return unlink(reserve().c_str()) == 0; }

}  // namespace kfuse
