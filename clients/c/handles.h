// What stands behind the C API's handles, and the helpers that its functions share.
#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <new>
#include <span>
#include <string>

#include "clients/client/client.h"
#include "clients/client/received_plan.h"
#include "clients/runtime/executable.h"
#include "kfuse/kfuse.h"
#include "support/status.h"

// NOLINTBEGIN(readability-identifier-naming): these are C names.

struct kfuse_error {
  int32_t code;
  std::string message;
};

struct kfuse_bytes {
  std::string data;
};

struct kfuse_client {
  std::shared_ptr<const kfuse::Client> client;
};

struct kfuse_plan {
  kfuse::SharedPlan received;
};

struct kfuse_executable {
  std::unique_ptr<const kfuse::runtime::Executable> executable;
};

// NOLINTEND(readability-identifier-naming)

namespace kfuse::c_api {

// Never throws.
kfuse_error* make_error(absl::StatusCode code, std::string_view message);

// The body of a C function: `work` returns a status, and no exception gets out.
template <typename Work>
kfuse_error* guarded(const Work& work) {
  try {
    const absl::Status status = work();
    return status.ok() ? nullptr : make_error(status.code(), message_of(status));
  } catch (const abi::__forced_unwind&) {
    throw;  // A callback ended its thread, as Python's do at exit. To catch that is to abort.
  } catch (const std::bad_alloc&) {
    return make_error(absl::StatusCode::kResourceExhausted, "out of memory");
  } catch (const std::exception& exception) {
    return make_error(absl::StatusCode::kInternal, exception.what());
  } catch (...) {
    return make_error(absl::StatusCode::kInternal, "an unknown exception was thrown");
  }
}

struct NamedPointer {
  // An array with no elements may be null.
  template <typename T>
  NamedPointer(const char* name, const T* pointer, size_t count = 1)
      : name(name), is_missing(pointer == nullptr && count != 0) {}

  const char* name;
  bool is_missing;
};

inline absl::Status require(std::initializer_list<NamedPointer> arguments) {
  for (const auto& [name, is_missing] : arguments) {
    if (is_missing) return invalid_argument("`{}` is NULL", name);
  }
  return absl::OkStatus();
}

// Accepts a struct of a later release as long as it leaves the fields that it adds at zero.
template <typename Struct>
absl::Status check_struct_size(const char* name, const Struct& value) {
  if (value.struct_size < sizeof(Struct)) {
    return invalid_argument("`{}` has a struct_size of {}, not {}", name, value.struct_size,
                            sizeof(Struct));
  }
  const std::span added(reinterpret_cast<const char*>(&value + 1),
                        value.struct_size - sizeof(Struct));
  if (std::ranges::all_of(added, [](char byte) { return byte == 0; })) return absl::OkStatus();
  return unimplemented("`{}` sets a field that is unknown to this version of kfuse", name);
}

inline std::string_view view_of(const void* data, size_t size) {
  return {static_cast<const char*>(data), size};
}

inline std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

// Each hands a result, or its error, to the caller.
absl::Status give_bytes(absl::StatusOr<std::string> data, kfuse_bytes** bytes);
absl::Status give_plan(absl::StatusOr<SharedPlan> received, kfuse_plan** plan);

}  // namespace kfuse::c_api
