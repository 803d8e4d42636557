// The GPU that a plan is for, as plain data. The compiler never asks a live device.
#pragma once

namespace kfuse {

inline constexpr int kWarpSize = 32;
// More needs a launch that asks for it.
inline constexpr int kMaxStaticSharedBytes = 48 << 10;

// The defaults hold for every architecture from sm_50 to sm_120.
struct Target {
  int arch = 90;  // 90 for sm_90.
  int registers_per_block = 65536;
  int max_registers_per_thread = 255;
  // An architecture does not tell these. They are an H100's, and only affect speed.
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
  // About what it moves in the time that a launch takes.
  int launch_bytes = 4 << 20;
  // So many launches are not worth another pass to spare.
  int few_launches = 7;
  // A smaller buffer is not worth an allocation of its own, nor taking another's place.
  int large_buffer_bytes = 1 << 20;

  // Larger clusters are not portable.
  int max_cluster_blocks() const { return arch >= 90 ? 8 : 1; }

  int shared_bytes_per_block() const {
    if (arch == 80 || arch == 87) return 163 << 10;
    if (arch >= 90 && arch < 120) return 227 << 10;
    return arch >= 86 ? 99 << 10 : arch >= 70 ? 64 << 10 : kMaxStaticSharedBytes;
  }
};

}  // namespace kfuse
