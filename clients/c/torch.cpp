// The functions behind the PyTorch backend. They are no part of the C API: only the Python package
// of the same build calls them.
#include <nlohmann/json.hpp>

#include "clients/c/handles.h"
#include "clients/client/local_cache.h"
#include "clients/torch/program.h"
#include "proto/plan_format.h"
#include "support/matches.h"

using namespace kfuse;
using namespace kfuse::c_api;

namespace {

absl::Status give_json(const absl::StatusOr<nlohmann::json>& value, kfuse_bytes** json) {
  KFUSE_RETURN_IF_ERROR(value.status());
  return give_bytes(value->dump(), json);
}

// Copies a row-major tensor in host memory.
Tensor host_tensor(const kfuse_tensor& given) {
  Tensor tensor = Tensor::zeros(dtype_from_number(given.dtype).value(),
                                {given.shape, given.shape + given.rank});
  std::copy_n(static_cast<const char*>(given.address), tensor.bytes.size(), tensor.bytes.data());
  return tensor;
}

}  // namespace

extern "C" {

KFUSE_API kfuse_error* kfuse_torch_start(void* cpu_library, void* cuda_library, torch::Object* none,
                                         torch::Object* to_capsules, torch::Object* from_capsules) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(torch::load_python({none, to_capsules, from_capsules}));
    torch::load_direct_calls(cpu_library, cuda_library);
    return torch::load_aten(cpu_library);
  });
}

KFUSE_API kfuse_error* kfuse_torch_program_create(const kfuse_plan* plan,
                                                  const kfuse_executable* executable,
                                                  const char* interface, torch::Program** program) {
  return guarded([&] {
    KFUSE_ASSIGN_OR_RETURN(v1::Plan message, open_plan(plan->received->bytes));
    KFUSE_ASSIGN_OR_RETURN(auto made,
                           torch::make_program(*executable->executable, std::move(message),
                                               nlohmann::json::parse(interface)));
    *program = made.release();
    return absl::OkStatus();
  });
}

KFUSE_API void kfuse_torch_program_destroy(torch::Program* program) { delete program; }

KFUSE_API kfuse_error* kfuse_torch_outline(const torch::Program* program, const int64_t* symbols,
                                           kfuse_bytes** json) {
  return guarded([&] {
    return give_json(torch::outline_of(*program, {symbols, program->plan().symbols.size()}), json);
  });
}

KFUSE_API kfuse_error* kfuse_torch_outline_step(const torch::Program* program, uint32_t step,
                                                kfuse_bytes** json) {
  return guarded([&] { return give_json(torch::outline_of_step(*program, step), json); });
}

// Gives the list of the outputs, or a kfuse_error's address, or null if Python has an exception.
KFUSE_API torch::Object* kfuse_torch_run(const torch::Program* program, const int64_t* symbols,
                                         void* stream, torch::Object* values,
                                         torch::Object* arguments, torch::Object* performer) {
  torch::Reference outputs;
  kfuse_error* const error = guarded([&] {
    KFUSE_ASSIGN_OR_RETURN(outputs, torch::run(*program, {symbols, program->plan().symbols.size()},
                                               stream, {values, arguments, performer}));
    return absl::OkStatus();
  });
  if (error == nullptr) return outputs.release();
  if (torch::python().PyErr_Occurred() == nullptr) {
    return torch::integer(reinterpret_cast<int64_t>(error)).release();
  }
  kfuse_error_destroy(error);
  return nullptr;
}

// A miss gives no bytes.
KFUSE_API kfuse_error* kfuse_torch_cache_get(const char* key, kfuse_bytes** bytes) {
  return guarded([&] { return give_bytes(get_framework_entry("torch", key).value_or(""), bytes); });
}

KFUSE_API kfuse_error* kfuse_torch_cache_put(const char* key, const char* data, size_t size) {
  return guarded([&] {
    put_framework_entry("torch", key, std::string(data, size));
    return absl::OkStatus();
  });
}

// The error is that of check_matches(). `error_bounds` may be null.
KFUSE_API kfuse_error* kfuse_torch_check_matches(const kfuse_tensor* actual,
                                                 const kfuse_tensor* reference,
                                                 const kfuse_tensor* truth,
                                                 const kfuse_tensor* error_bounds) {
  return guarded([&] {
    Expected expected{.reference = host_tensor(*reference),
                      .truth = host_tensor(*truth),
                      .is_from_framework = true};
    if (error_bounds != nullptr) expected.error_bounds = host_tensor(*error_bounds);
    return check_matches(host_tensor(*actual), expected);
  });
}

}  // extern "C"
