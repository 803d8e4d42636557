// Reads a graph, and any weights that go with it, from the bytes of a file.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "kfuse/v1/graph.pb.h"
#include "support/tensor.h"

namespace kfuse::formats {

inline constexpr std::string_view kModelExtensions = ".pb, .json, .txtpb or .onnx";

// The values that a model gives to the last of its graph's inputs, by their names. Each is read
// only when it is called for: it may lie in a file of its own, and compiling needs none of them.
using Weights = std::map<std::string, std::function<absl::StatusOr<Tensor>()>>;

struct Model {
  // What is sent to the server. It has been parsed, but not validated.
  v1::Graph graph;
  Weights weights;
  // Inputs whose values set a shape or an axis. The graph compiles once they are made constants.
  std::set<std::string> shaping_inputs;

  // How many of the graph's inputs are not weights.
  size_t input_count() const { return graph.inputs_size() - weights.size(); }
};

// Whether the extension, in upper or lower case, is one of kModelExtensions, or one that
// parse_model refuses with advice.
bool has_model_extension(const std::filesystem::path& path);

// `bytes` are those of the file at `path`, whose extension gives the format and whose folder holds
// any other files of weights. Errors start with the path.
absl::StatusOr<Model> parse_model(std::string_view bytes, const std::filesystem::path& path);
absl::StatusOr<Model> read_model(const std::filesystem::path& path);

}  // namespace kfuse::formats
