// The C API's functions for models and their sessions.

#include "clients/c/given_tensors.h"
#include "clients/c/handles.h"
#include "clients/c/messages.h"
#include "clients/session/session.h"
#include "support/files.h"

// NOLINTBEGIN(readability-identifier-naming): these are C names.

struct kfuse_model {
  kfuse::formats::Model model;
};

struct kfuse_session {
  std::unique_ptr<kfuse::Session> session;
};

struct kfuse_results {
  std::vector<kfuse::Tensor> outputs;
  std::vector<kfuse_tensor> tensors;  // These point into `outputs`.
};

// NOLINTEND(readability-identifier-naming)

namespace kfuse::c_api {
namespace {

absl::Status give_model(absl::StatusOr<formats::Model> read, kfuse_model** model) {
  if (!read.ok()) return read.status();
  *model = new kfuse_model{*std::move(read)};
  return absl::OkStatus();
}

absl::StatusOr<GivenTensors> read_host_inputs(const kfuse_tensor* inputs, size_t count) {
  KFUSE_RETURN_IF_ERROR(require({{"inputs", inputs, count}}));
  GivenTensors given;
  for (size_t k = 0; k < count; ++k) {
    absl::Status status = given.add(inputs[k]);
    if (status.ok() && std::ranges::count(given.views.back().shape, 0) == 0) {
      status = require({{"address", inputs[k].address}});
    }
    if (!status.ok()) return with_context(status, fmt::format("input {}", k));
  }
  return given;
}

}  // namespace
}  // namespace kfuse::c_api

using namespace kfuse;
using namespace kfuse::c_api;

kfuse_error* kfuse_model_open(const char* path, kfuse_model** model) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"path", path}, {"model", model}}));
    KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
    return give_model(formats::parse_model(bytes, std::filesystem::absolute(path)), model);
  });
}

kfuse_error* kfuse_model_parse(const void* bytes, size_t size, const char* path,
                               kfuse_model** model) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"bytes", bytes, size}, {"path", path}, {"model", model}}));
    if (*path == '\0') return invalid_argument("`path` is empty");
    return give_model(formats::parse_model(view_of(bytes, size), std::filesystem::absolute(path)),
                      model);
  });
}

void kfuse_model_destroy(kfuse_model* model) { delete model; }

kfuse_error* kfuse_model_graph(const kfuse_model* model, int32_t format, kfuse_bytes** graph) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"model", model}, {"graph", graph}}));
    return give_bytes(write_graph_as(model->model.graph, format), graph);
  });
}

size_t kfuse_model_input_count(const kfuse_model* model) { return model->model.input_count(); }

int32_t kfuse_model_needs_value(const kfuse_model* model, size_t input) {
  const formats::Model& read = model->model;
  return int32_t{input < read.input_count() &&
                 read.shaping_inputs.contains(read.graph.inputs(static_cast<int>(input)).name())};
}

kfuse_error* kfuse_session_open(const kfuse_model* model, kfuse_client* client,
                                const kfuse_compile_options* options, kfuse_session** session) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require(
        {{"model", model}, {"client", client}, {"options", options}, {"session", session}}));
    KFUSE_ASSIGN_OR_RETURN(CompileChoices choices, read_compile_options(*options));
    KFUSE_RETURN_IF_ERROR(require({{"device", choices.device.get()}}));
    *session = new kfuse_session{std::make_unique<Session>(
        model->model, std::move(choices.device), client->client, std::move(choices.request))};
    return absl::OkStatus();
  });
}

kfuse_error* kfuse_session_create(const kfuse_model* model, const kfuse_plan* plan,
                                  const char* device, kfuse_session** session) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(
        require({{"model", model}, {"plan", plan}, {"device", device}, {"session", session}}));
    KFUSE_ASSIGN_OR_RETURN(auto opened, runtime::open_device(device));
    KFUSE_ASSIGN_OR_RETURN(auto made,
                           Session::with_plan(model->model, std::move(opened), plan->received));
    *session = new kfuse_session{std::move(made)};
    return absl::OkStatus();
  });
}

void kfuse_session_destroy(kfuse_session* session) { delete session; }

kfuse_error* kfuse_session_plan(const kfuse_session* session, const kfuse_tensor* inputs,
                                size_t input_count, kfuse_plan** plan) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"session", session}, {"plan", plan}}));
    if (input_count == 0) return give_plan(session->session->plan(), plan);
    KFUSE_ASSIGN_OR_RETURN(const GivenTensors given, read_host_inputs(inputs, input_count));
    return give_plan(session->session->plan_for(given.views), plan);
  });
}

kfuse_error* kfuse_session_run(const kfuse_session* session, const kfuse_tensor* inputs,
                               size_t input_count, kfuse_results** results) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"session", session}, {"results", results}}));
    KFUSE_ASSIGN_OR_RETURN(const GivenTensors given, read_host_inputs(inputs, input_count));
    auto made = std::make_unique<kfuse_results>();
    KFUSE_ASSIGN_OR_RETURN(made->outputs, session->session->run(given.views));
    made->tensors.reserve(made->outputs.size());
    for (Tensor& output : made->outputs) {
      made->tensors.push_back({output.bytes.data(), static_cast<int32_t>(output.dtype),
                               static_cast<int32_t>(output.shape.size()), output.shape.data()});
    }
    *results = made.release();
    return absl::OkStatus();
  });
}

const kfuse_tensor* kfuse_results_tensors(const kfuse_results* results) {
  return results->tensors.data();
}

void kfuse_results_destroy(kfuse_results* results) { delete results; }
