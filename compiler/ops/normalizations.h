// The softmaxes and the norms. Each takes widened floats.
#pragma once

#include <optional>
#include <span>

#include "compiler/ops/builder.h"

namespace kfuse {

Value softmax(Value x, std::span<const int64_t> axes);
Value log_softmax(Value x, std::span<const int64_t> axes);
// Gives 1 at the first maximum of each row, and 0 elsewhere.
Value hardmax(Value x, std::span<const int64_t> axes);

// What a norm applies last. Both are floats of any dtype.
struct Affine {
  std::optional<Value> scale;
  std::optional<Value> bias;
};

struct Statistics {
  Value mean;
  Value variance;  // Without Bessel's correction.
};

// A norm's result, and what frameworks save for its gradient.
struct Normalized {
  Value y;
  Statistics statistics;
  Value inverse_deviation;
};

// The scale and the bias are broadcast to x. The statistics keep the reduced axes.
Normalized layer_norm(Value x, std::span<const int64_t> axes, const Affine& affine, double epsilon);
Value rms_norm(Value x, std::span<const int64_t> axes, const Affine& affine, double epsilon);

// In the next three, the scale and the bias have an element for each channel.

// x is [images, channels, space...].
Value instance_norm(Value x, const Affine& affine, double epsilon);
Value group_norm(Value x, int64_t groups, const Affine& affine, double epsilon);
// Normalises by the `given` statistics, or else by the batch's own. Each is a vector of channels.
Normalized batch_norm(Value x, int channel_axis, const std::optional<Statistics>& given,
                      const Affine& affine, double epsilon);
// The next value of a running statistic, in its own dtype and shape. `momentum` is its own share.
Value moving_average(Value running, Value latest, double momentum);

// Centres x, and divides it by the sum of its standard deviation and `epsilon`.
Value mean_variance_norm(Value x, std::span<const int64_t> axes, double epsilon);
// Divides each row by its p-norm. A row of zeros stays.
Value unit_vectors(Value x, double order, std::span<const int64_t> axes);

// Divides x by (bias + alpha * m)^beta, where m is the mean square of `size` channels around it.
struct LocalResponse {
  int64_t size;
  double alpha;
  double beta;
  double bias;
};
Value local_response_norm(Value x, const LocalResponse& response);

}  // namespace kfuse
