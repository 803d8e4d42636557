// Gathers the values that one run takes.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "clients/cli/flags.h"
#include "clients/cli/signature.h"
#include "clients/formats/model.h"
#include "support/tensor.h"

namespace kfuse::cli {

struct Arguments {
  std::vector<int64_t> symbols;
  std::vector<Tensor> inputs;
};

// An input comes from --input, else from the model's weights, else at random. A symbol comes from
// --symbol, else from the shape of an input that is not random.
absl::StatusOr<Arguments> gather_arguments(const Signature& signature,
                                           const formats::Weights& weights, const Flags& flags);

// Makes each value of --symbol the hint of its symbol.
absl::Status hint_symbols(v1::Graph& graph, const Flags& flags);

}  // namespace kfuse::cli
