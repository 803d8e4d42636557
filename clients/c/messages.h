// Turns the C API's arguments into protobuf messages, and messages into its results.
#pragma once

#include <string>

#include "clients/c/handles.h"
#include "clients/runtime/device.h"
#include "kfuse/v1/service.pb.h"

namespace kfuse::c_api {

// `format` is one of the KFUSE_FORMAT_ numbers.
absl::StatusOr<v1::Graph> read_graph_as(std::string_view bytes, int32_t format);
absl::StatusOr<std::string> write_graph_as(const v1::Graph& graph, int32_t format);

// The JSON form that kfuse_plan_describe documents.
absl::StatusOr<std::string> to_full_json(const google::protobuf::Message& message);

// What a kfuse_compile_options says.
struct CompileChoices {
  // The request has no graph yet, and nothing of the device's.
  v1::CompileRequest request;
  // The device is null if the options name none.
  std::unique_ptr<runtime::Device> device;
};

absl::StatusOr<CompileChoices> read_compile_options(const kfuse_compile_options& given);

}  // namespace kfuse::c_api
