// The C API's functions that read a model's file, and run it on tensors in host memory.
#include "clients/c/model.h"

#include "clients/c/given_tensors.h"
#include "clients/c/handles.h"
#include "clients/runtime/binding.h"
#include "clients/runtime/device.h"
#include "support/files.h"

// NOLINTBEGIN(readability-identifier-naming): these are C names.

struct kfuse_session {
  struct Weight {
    kfuse::runtime::TensorLayout layout;
    std::unique_ptr<kfuse::runtime::Memory> memory;
  };

  std::unique_ptr<kfuse::runtime::Device> device;
  std::vector<Weight> weights;
  // Destroyed before the weights, which waits for the runs that read them.
  std::unique_ptr<const kfuse::runtime::Executable> executable;
};

struct kfuse_results {
  std::vector<kfuse::Tensor> outputs;
  std::vector<kfuse_tensor> tensors;  // They point into `outputs`.
};

// NOLINTEND(readability-identifier-naming)

namespace kfuse::c_api {
namespace {

size_t given_input_count(const formats::Model& model) {
  return model.graph.inputs_size() - model.weights.size();
}

absl::StatusOr<kfuse_session::Weight> upload_weight(const runtime::Device& device,
                                                    const absl::StatusOr<Tensor>& tensor) {
  KFUSE_RETURN_IF_ERROR(tensor.status());
  kfuse_session::Weight weight;
  KFUSE_ASSIGN_OR_RETURN(
      weight.layout,
      runtime::TensorLayout::of(tensor->dtype, tensor->shape, runtime::row_major_strides(tensor->shape)));
  KFUSE_ASSIGN_OR_RETURN(weight.memory, device.allocate(weight.layout.bytes));
  KFUSE_RETURN_IF_ERROR(weight.memory->write(0, tensor->bytes));
  return weight;
}

absl::StatusOr<kfuse_session> make_session(const formats::Model& model,
                                           const std::shared_ptr<const runtime::Plan>& plan,
                                           const char* device) {
  const v1::Graph& graph = model.graph;
  if (std::ssize(plan->inputs) != graph.inputs_size() ||
      std::ssize(plan->outputs) != graph.outputs_size()) {
    return invalid_argument("the plan was not compiled from the model's graph");
  }
  kfuse_session session;
  KFUSE_ASSIGN_OR_RETURN(session.device, runtime::open_device(device));
  for (auto k = static_cast<int>(given_input_count(model)); k < graph.inputs_size(); ++k) {
    const std::string& name = graph.inputs(k).name();
    auto weight = upload_weight(*session.device, model.weights.at(name)());
    if (!weight.ok()) return with_context(weight.status(), "weight " + quote(name));
    session.weights.push_back(*std::move(weight));
  }
  KFUSE_ASSIGN_OR_RETURN(session.executable, session.device->load(plan));
  return session;
}

// One run of a session, and the device's memory that it holds meanwhile.
class SessionRun {
 public:
  explicit SessionRun(const kfuse_session& session)
      : session_(session), plan_(session.executable->plan()) {}

  absl::StatusOr<std::vector<Tensor>> run(const kfuse_tensor* tensors, size_t count) {
    const auto ids = std::span(plan_.inputs).first(plan_.inputs.size() - session_.weights.size());
    KFUSE_ASSIGN_OR_RETURN(GivenTensors given, read_tensors(plan_, ids, "inputs", tensors, count));
    for (const auto& [layout, memory] : session_.weights) {
      given.views.push_back(layout.at(memory->address()));
      given.addresses.push_back(memory->address());
    }
    KFUSE_ASSIGN_OR_RETURN(const auto symbols, deduce_symbols(plan_, given.views));
    KFUSE_ASSIGN_OR_RETURN(binding_, bind_symbols(plan_, symbols));
    KFUSE_RETURN_IF_ERROR(check_inputs(plan_, binding_, given.views));

    for (size_t k = 0; k < count; ++k) {
      KFUSE_ASSIGN_OR_RETURN(given.addresses[k], upload(ids[k], tensors[k].address));
    }
    std::vector<runtime::Address> outputs;
    std::vector<const runtime::Memory*> output_blocks;
    for (const runtime::BufferId id : plan_.outputs) {
      // An updated input is an output too, and the run has its own copy of that.
      const size_t input = std::ranges::find(ids, id) - ids.begin();
      if (input == count) KFUSE_RETURN_IF_ERROR(allocate(binding_.layouts[id].bytes).status());
      output_blocks.push_back((input == count ? blocks_.back() : blocks_[input]).get());
      outputs.push_back(output_blocks.back()->address());
    }
    KFUSE_ASSIGN_OR_RETURN(const runtime::Address workspace, allocate(binding_.workspace_bytes));
    KFUSE_RETURN_IF_ERROR(session_.executable->run({.symbols = symbols,
                                                    .inputs = given.addresses,
                                                    .outputs = outputs,
                                                    .workspace = workspace}));
    return download(output_blocks);
  }

 private:
  using Block = std::unique_ptr<runtime::Memory>;

  absl::StatusOr<runtime::Address> allocate(int64_t bytes) {
    KFUSE_ASSIGN_OR_RETURN(Block block, session_.device->allocate(bytes));
    return blocks_.emplace_back(std::move(block))->address();
  }

  absl::StatusOr<runtime::Address> upload(runtime::BufferId id, const void* data) {
    const auto bytes = static_cast<size_t>(binding_.layouts[id].bytes);
    KFUSE_RETURN_IF_ERROR(
        with_context(require({{"address", data, bytes}}), describe_buffer(plan_, id)));
    KFUSE_ASSIGN_OR_RETURN(const runtime::Address address, allocate(binding_.layouts[id].bytes));
    KFUSE_RETURN_IF_ERROR(blocks_.back()->write(0, {static_cast<const char*>(data), bytes}));
    return address;
  }

  absl::StatusOr<std::vector<Tensor>> download(
      std::span<const runtime::Memory* const> blocks) const {
    std::vector<Tensor> outputs;
    for (size_t k = 0; k < blocks.size(); ++k) {
      const runtime::TensorLayout& layout = binding_.layouts[plan_.outputs[k]];
      KFUSE_ASSIGN_OR_RETURN(const std::string memory, blocks[k]->read(0, layout.bytes));
      outputs.push_back(gather(memory, layout));
    }
    KFUSE_RETURN_IF_ERROR(session_.executable->check_indices());  // The reads have waited.
    return outputs;
  }

  const kfuse_session& session_;
  const runtime::Plan& plan_;
  runtime::Binding binding_;
  std::vector<Block> blocks_;  // The inputs, the outputs and the workspace.
};

}  // namespace
}  // namespace kfuse::c_api

using namespace kfuse;
using namespace kfuse::c_api;

kfuse_error* kfuse_model_open(const char* path, kfuse_model** model) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"path", path}, {"model", model}}));
    KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
    KFUSE_ASSIGN_OR_RETURN(formats::Model parsed,
                           formats::parse_model(bytes, std::filesystem::absolute(path)));
    *model = new kfuse_model{std::move(parsed)};
    return absl::OkStatus();
  });
}

void kfuse_model_destroy(kfuse_model* model) { delete model; }

size_t kfuse_model_input_count(const kfuse_model* model) { return given_input_count(model->model); }

int32_t kfuse_model_needs_value(const kfuse_model* model, size_t input) {
  const formats::Model& read = model->model;
  return int32_t{input < given_input_count(read) &&
                 read.shaping_inputs.contains(read.graph.inputs(static_cast<int>(input)).name())};
}

kfuse_error* kfuse_session_create(const kfuse_model* model, const kfuse_plan* plan,
                                  const char* device, kfuse_session** session) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(
        require({{"model", model}, {"plan", plan}, {"device", device}, {"session", session}}));
    KFUSE_ASSIGN_OR_RETURN(kfuse_session made, make_session(model->model, plan->plan, device));
    *session = new kfuse_session(std::move(made));
    return absl::OkStatus();
  });
}

void kfuse_session_destroy(kfuse_session* session) { delete session; }

kfuse_error* kfuse_session_run(const kfuse_session* session, const kfuse_tensor* inputs,
                               size_t input_count, kfuse_results** results) {
  return guarded([&] {
    KFUSE_RETURN_IF_ERROR(require({{"session", session}, {"results", results}}));
    auto made = std::make_unique<kfuse_results>();
    KFUSE_ASSIGN_OR_RETURN(made->outputs, SessionRun(*session).run(inputs, input_count));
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
