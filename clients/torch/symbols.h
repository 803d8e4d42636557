// Finds the functions of a library that the process has loaded already.
#pragma once

#include <dlfcn.h>

#include "support/status.h"

namespace kfuse::torch {

template <typename Pointer>
absl::Status find_symbol(void* library, const std::string& name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, name.c_str()));
  return pointer != nullptr ? absl::OkStatus() : unimplemented("this process has no {}", name);
}

}  // namespace kfuse::torch
