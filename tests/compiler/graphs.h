// Shorthand for writing the graphs of tests.
#pragma once

#include <vector>

#include "compiler/ops/activations.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/normalizations.h"
#include "compiler/ops/rearrangements.h"
#include "compiler/ops/reductions.h"
#include "tests/testing.h"

namespace kfuse::testing {

using enum DType;
using enum Primitive;
using Ints = std::vector<int64_t>;

inline Graph finish(std::span<const Value> results) {
  std::vector<Output> outputs;
  for (const Value result : results)
    outputs.push_back({result.id(), row_major_strides(result.shape())});
  return std::move(results.front().builder()).finish(outputs);
}

template <std::same_as<Value>... Rest>
Graph finish(Value first, Rest... rest) {
  return finish(std::array{first, rest...});
}

inline Value sum(Value x, const Ints& axes) { return reduce(kAdd, x, axes, true); }

inline Graph softmax_of(DType dtype, const Shape& shape, int64_t axis,
                        std::vector<Range> symbols = {}) {
  Builder b(std::move(symbols));
  return finish(cast(softmax(widen(b.input({dtype, shape})), Ints{axis}), dtype));
}

}  // namespace kfuse::testing
