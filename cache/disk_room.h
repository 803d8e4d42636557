// The free space of the disk that a cache is on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

namespace kfuse {

// Deleting from a database writes to its log, so a cache could not shrink on a full disk. An empty
// file, `reserve`, therefore keeps some blocks for that moment. Thread-safe.
class DiskRoom {
 public:
  explicit DiskRoom(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // The bytes that the user may still write.
  int64_t available() const;
  // What the reserve is to hold: 8 MiB, or less on a tiny disk.
  int64_t reserve_size() const;

  // Does nothing if the disk cannot spare it.
  void keep_reserve() const;
  // Returns whether there was one.
  bool release_reserve() const;

 private:
  std::filesystem::path reserve() const { return folder_ / "reserve"; }

  const std::filesystem::path folder_;
};

}  // namespace kfuse
