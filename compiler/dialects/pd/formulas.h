// What an op's legacy form and its form in a saved program share.
#pragma once

#include <optional>
#include <span>

#include "compiler/dialects/dialect.h"

namespace kfuse::pd {

// Scales x, and shifts it as the attributes "bias" and "bias_after_scale" say. `factor` has the
// dtype of widen(x).
Value scaled_and_shifted(Call& call, Value x, Value factor);

// A size of 0 stands for x's own, at the same axis.
Value reshaped(Value x, Shape shape);
// Drops those of `axes` whose size is 1. No axes mean all.
Value squeezed(Value x, std::span<const int64_t> axes);
// Each axis counts in the tensor that the earlier ones have made.
Value unsqueezed(Value x, std::span<const int64_t> axes);
// Slices x along the attribute "axes", and drops those in "decrease_axis". No strides mean ones.
Value sliced(Call& call, Value x, const Shape& starts, const Shape& ends,
             std::span<const int64_t> strides);

struct BatchNormInputs {
  Value x;
  bool has_channels_last;
  // Training needs these two only to update them.
  std::optional<Value> mean;
  std::optional<Value> variance;
  std::optional<Value> scale;
  std::optional<Value> bias;
};
// Defines Y, MeanOut and VarianceOut; in training, also SavedMean and SavedVariance.
void normalise_batch(Call& call, const BatchNormInputs& in);

}  // namespace kfuse::pd
