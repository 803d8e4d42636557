// Prints a function's tree of statements as CUDA, by filling the templates. It knows no schedule,
// and decides nothing but names, parentheses and indentation.
#pragma once

#include <string>

#include "compiler/schedule/apply.h"

namespace kfuse {

struct KernelSource {
  // Tells a profiler's user what the kernel computes, and ends in a hash of the rest of the source.
  std::string name;
  // Includes no header, and holds no text from the request.
  std::string text;
};

// `function` is a variant of `launch`. A buffer that is read in one of the `overwrites` is no
// parameter, and is reached through the one that is written over it.
KernelSource print_cuda(const Function& function, const LaunchCode& launch,
                        std::span<const Overwrite> overwrites);

}  // namespace kfuse
