// Turns the program that paddle.jit.save writes into a graph in the `pd_op` dialect
// (docs/paddle.md).
#pragma once

#include "clients/formats/model.h"

namespace kfuse::formats {

// Whether JSON is a Paddle program, or the start of one, rather than a native graph.
bool is_paddle_program(std::string_view json);

// The graph's inputs are the program's own, in their order, and then its parameters, whose file
// lies beside `path`.
absl::StatusOr<Model> parse_paddle(std::string_view json, const std::filesystem::path& path);

}  // namespace kfuse::formats
