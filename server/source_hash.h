// Hashes of kfuse's own sources, taken by the build: 64 hexadecimal digits each.
#pragma once

#include <string_view>

namespace kfuse {

// A hash of all the sources that shape a plan.
std::string_view compiler_source_hash();

// A hash of the sources that make a cache entry of a kernel's CUDA, NVRTC's options among them.
std::string_view nvrtc_source_hash();

}  // namespace kfuse
