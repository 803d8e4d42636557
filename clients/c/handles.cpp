#include "clients/c/handles.h"

namespace kfuse::c_api {
namespace {

// For when not even an error can be allocated. Its message fits inside the string.
kfuse_error out_of_memory{KFUSE_RESOURCE_EXHAUSTED, "out of memory"};

}  // namespace

kfuse_error* make_error(absl::StatusCode code, std::string_view message) {
  try {
    return new kfuse_error{static_cast<int32_t>(code), std::string(message)};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

absl::Status give_bytes(absl::StatusOr<std::string> data, kfuse_bytes** bytes) {
  if (!data.ok()) return data.status();
  *bytes = new kfuse_bytes{*std::move(data)};
  return absl::OkStatus();
}

absl::Status give_plan(absl::StatusOr<SharedPlan> received, kfuse_plan** plan) {
  if (!received.ok()) return received.status();
  *plan = new kfuse_plan{*std::move(received)};
  return absl::OkStatus();
}

}  // namespace kfuse::c_api

const char* kfuse_version() { return KFUSE_VERSION; }

int32_t kfuse_error_code(const kfuse_error* error) { return error != nullptr ? error->code : 0; }

const char* kfuse_error_message(const kfuse_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void kfuse_error_destroy(kfuse_error* error) {
  if (error != &kfuse::c_api::out_of_memory) delete error;
}

const char* kfuse_bytes_data(const kfuse_bytes* bytes) { return bytes->data.c_str(); }

size_t kfuse_bytes_size(const kfuse_bytes* bytes) { return bytes->data.size(); }

void kfuse_bytes_destroy(kfuse_bytes* bytes) { delete bytes; }
