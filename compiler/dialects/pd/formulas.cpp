#include "compiler/dialects/pd/formulas.h"

#include <algorithm>
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/normalizations.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse::pd {
namespace {

bool uses_running_statistics(Call& call) {
  const bool is_test = call.flag("is_test", false);
  const bool is_trainable = call.flag("trainable_statistics", false);
  return call.flag("use_global_stats", false) || (is_test && !is_trainable);
}

}  // namespace

Value scaled_and_shifted(Call& call, Value x, Value factor) {
  const Value wide = widen(x);
  const double bias = call.real("bias", 0);
  if (std::trunc(bias) != bias) require_float(call, x);
  // Adding a zero would turn -0.0 into 0.0, and so make work of the common scale by 1.
  const auto shifted = [&](Value y) { return bias == 0 ? y : y + like(wide, bias); };
  return cast(call.flag("bias_after_scale", true) ? shifted(wide * factor) : shifted(wide) * factor,
              x.dtype());
}

Value reshaped(Value x, Shape shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.size(axis);
  }
  return reshape(x, shape);
}

Value squeezed(Value x, std::span<const int64_t> axes) {
  Axes named;
  for (const int64_t axis : axes) named.push_back(checked_axis(axis, x.rank()));
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.size(axis);
    const bool may_go = axes.empty() || std::ranges::count(named, axis) != 0;
    if (may_go && size == 1) continue;
    if (may_go && size.range().min <= 1 && size.range().max >= 1) {
      fail(unimplemented("whether axis {} goes depends on a symbol", axis));
    }
    shape.push_back(size);
  }
  return reshape(x, shape);
}

Value unsqueezed(Value x, std::span<const int64_t> axes) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) {
    if (shape.size() > kMaxRank) break;  // reshape() refuses it.
    shape.insert(shape.begin() + checked_axis(axis, static_cast<int>(shape.size()) + 1), 1);
  }
  return reshape(x, shape);
}

Value sliced(Call& call, Value x, const Shape& starts, const Shape& ends,
             std::span<const int64_t> strides) {
  call.ignore("infer_flags");
  const std::vector<int64_t> axes = call.repeatable_axes("axes");
  if (starts.size() != axes.size() || ends.size() != axes.size() ||
      (!strides.empty() && strides.size() != axes.size())) {
    fail(invalid_argument("axes, starts and ends differ in length"));
  }
  const std::vector<int64_t> dropped = call.integers("decrease_axis");
  for (size_t k = 0; k < axes.size(); ++k) {
    const Value part =
        slice_clamped(x, axes[k], starts[k], ends[k], strides.empty() ? 1 : strides[k]);
    // Whether an index lies within an axis whose size is a symbol, only a run can tell.
    const bool is_unproven_index = std::ranges::count(dropped, axes[k]) != 0 &&
                                   ends[k] == starts[k] + 1 && !part.size(axes[k]).constant();
    x = is_unproven_index
            ? take(x, axes[k],
                   count_from_end(call.builder().index(starts[k], {1}), x.size(axes[k])))
            : part;
  }
  for (const int64_t axis : dropped) {
    require_equal(x.size(axis), 1, [&] {
      return fmt::format("decrease_axis {} must be sliced to one element", axis);
    });
  }
  return dropped.empty() ? x : squeezed(x, dropped);
}

void normalise_batch(Call& call, const BatchNormInputs& in) {
  const Value x = widen(require_float(call, in.x));
  if (x.rank() < 2) fail(invalid_argument("X needs a batch axis and a channel axis"));
  const int channels = in.has_channels_last ? x.rank() - 1 : 1;
  const double epsilon = call.real("epsilon", 1e-5);
  const double momentum = call.real("momentum", 0.9);

  const Shape vector_shape = {x.size(channels)};
  const auto vector = [&](std::string_view name, const std::optional<Value>& given) {
    if (!given) fail(invalid_argument("its input {} is missing", name));
    if (given->shape() != vector_shape) {
      fail(invalid_argument("{} must have shape {}, and has {}", name, to_string(vector_shape),
                            to_string(given->shape())));
    }
    return require_float(call, *given);
  };
  Affine affine;
  if (in.scale) affine.scale = vector("Scale", in.scale);
  if (in.bias) affine.bias = vector("Bias", in.bias);
  std::optional<Statistics> running;
  if (uses_running_statistics(call))
    running = {vector("Mean", in.mean), vector("Variance", in.variance)};

  const auto [y, batch, inverse_deviation] = batch_norm(x, channels, running, affine, epsilon);
  call.define(0, cast(y, in.x.dtype()));
  if (running) {
    call.define(1, running->mean);
    call.define(2, running->variance);
    return;
  }
  if (call.wants(1)) call.define(1, moving_average(vector("Mean", in.mean), batch.mean, momentum));
  if (call.wants(2))
    call.define(2, moving_average(vector("Variance", in.variance), batch.variance, momentum));
  call.define(3, batch.mean);
  call.define(4, inverse_deviation);  // As in Paddle, whatever the name says.
}

}  // namespace kfuse::pd
