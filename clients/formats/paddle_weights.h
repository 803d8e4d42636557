// Reads the .pdiparams file that lies beside a Paddle program.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "clients/formats/model.h"
#include "support/paddle_dtype.h"

namespace kfuse::formats {

struct PaddleType {
  const PaddleDType* element;
  std::vector<int64_t> shape;  // Negative where a size is unknown.
};

// The file holds no names: only these tensors, in the order of their names. Nothing is read until
// a weight is called for. `program` is the path of the .json file.
absl::StatusOr<Weights> paddle_weights(const std::map<std::string, PaddleType>& parameters,
                                       const std::filesystem::path& program);

}  // namespace kfuse::formats
