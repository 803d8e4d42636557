#include "clients/c/messages.h"

#include <absl/strings/str_split.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <cstddef>
#include <cstring>

#include "proto/graph_format.h"

namespace kfuse::c_api {
namespace {

absl::StatusOr<GraphFormat> to_graph_format(int32_t format) {
  switch (format) {
    case KFUSE_FORMAT_BINARY: return GraphFormat::kBinary;
    case KFUSE_FORMAT_JSON: return GraphFormat::kJson;
    case KFUSE_FORMAT_TEXT: return GraphFormat::kText;
    default: return invalid_argument("there is no format {}", format);
  }
}

absl::StatusOr<std::string> to_json(const google::protobuf::Message& message,
                                    google::protobuf::util::JsonPrintOptions options) {
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) return internal_error("cannot write JSON: {}", status.ToString());
  return json;
}

// The struct of release 0.1.0 ends before `device`.
absl::StatusOr<kfuse_compile_options> whole_options(const kfuse_compile_options& given) {
  if (given.struct_size != offsetof(kfuse_compile_options, device)) {
    KFUSE_RETURN_IF_ERROR(check_struct_size("options", given));
  }
  kfuse_compile_options whole{};
  std::memcpy(&whole, &given, std::min(given.struct_size, sizeof whole));
  return whole;
}

}  // namespace

absl::StatusOr<v1::Graph> read_graph_as(std::string_view bytes, int32_t format) {
  KFUSE_ASSIGN_OR_RETURN(const GraphFormat form, to_graph_format(format));
  absl::StatusOr<v1::Graph> graph = parse_graph(bytes, form);
  if (!graph.ok()) return with_context(graph.status(), "the graph");
  return graph;
}

absl::StatusOr<std::string> write_graph_as(const v1::Graph& graph, int32_t format) {
  KFUSE_ASSIGN_OR_RETURN(const GraphFormat form, to_graph_format(format));
  if (form == GraphFormat::kBinary) return graph.SerializeAsString();
  if (form == GraphFormat::kJson) {
    google::protobuf::util::JsonPrintOptions options;
    options.add_whitespace = true;
    return to_json(graph, options);
  }
  std::string text;
  google::protobuf::TextFormat::PrintToString(graph, &text);
  return text;
}

absl::StatusOr<std::string> to_full_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  return to_json(message, options);
}

absl::StatusOr<CompileChoices> read_compile_options(const kfuse_compile_options& given) {
  KFUSE_ASSIGN_OR_RETURN(const kfuse_compile_options options, whole_options(given));
  if (!v1::Numerics_IsValid(options.numerics)) {
    return invalid_argument("there is no numerics {}", options.numerics);
  }
  CompileChoices choices;
  if (options.device != nullptr) {
    KFUSE_ASSIGN_OR_RETURN(choices.device, runtime::open_device(options.device));
  }
  v1::CompileRequest& request = choices.request;
  request.set_arch(text_or_empty(options.arch));
  request.set_cuda_version(text_or_empty(options.cuda_version));
  request.set_numerics(static_cast<v1::Numerics>(options.numerics));
  for (const absl::string_view place :
       absl::StrSplit(absl::NullSafeStringView(options.places), ',', absl::SkipEmpty())) {
    request.add_places(std::string(place));
  }
  return choices;
}

}  // namespace kfuse::c_api
