// The gradients of reflecting and replicating pads. Each element collects its own, with no atomics.
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/stretches.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

// An axis of `size` elements, whose first stands at `before` in the padded tensor. That is negative
// where the pad cuts elements off.
struct PaddedAxis {
  int axis;
  Expr size;
  Expr before;

  Expr position() const { return Expr::variable(axis, size); }
};

// The gradient at `place`, or 0 unless that is from `low` up to `high` and within the tensor.
Value gradient_at(Value gradient, const PaddedAxis& along, const Expr& place, const Expr& low,
                  const Expr& high) {
  const Expr end = min(place + 1, min(high, gradient.size(along.axis)));
  return sum_of_stretches(
      gradient, std::array{Stretch{along.axis, along.size, max(place, max(low, 0)), end, 1}});
}

Value gradient_inside(Value gradient, const PaddedAxis& along) {
  return gradient_at(gradient, along, along.before + along.position(), along.before,
                     along.before + along.size);
}

Value fold_reflections(Value gradient, const PaddedAxis& along) {
  const Expr end = along.before + along.size;
  return gradient_inside(gradient, along) +
         gradient_at(gradient, along, along.before - along.position(), 0, along.before) +
         gradient_at(gradient, along, end + along.size - 2 - along.position(), end,
                     gradient.size(along.axis));
}

Value fold_replicas(Value gradient, const PaddedAxis& along) {
  const Value inside = gradient_inside(gradient, along);
  const Value position = gradient.builder().index(along.position(), inside.shape());
  const auto border = [&](const Expr& edge, const Expr& start, const Expr& stop) {
    const Value copies = slice_clamped(gradient, along.axis, max(start, 0), max(stop, 0), 1);
    const Value total = reduce(Primitive::kAdd, copies, std::array{int64_t{along.axis}}, true);
    const Value is_edge = pointwise(Primitive::kEq, position, gradient.builder().index(edge));
    return select(is_edge, total, like(total, 0));
  };
  return inside + border(0, 0, along.before) +
         border(along.size - 1, along.before + along.size, gradient.size(along.axis));
}

template <Value (*kFold)(Value, const PaddedAxis&)>
void pad_gradient(Call& call) {
  const Value x = tensor(call);
  Value gradient = widen(tensor(call, "grad_output"));
  const Shape amounts = call.sizes("padding");
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > int64_t{2} * x.rank() ||
      gradient.rank() != x.rank()) {
    fail(invalid_argument("the padding does not fit the tensors"));
  }
  for (int k = 0; k < std::ssize(amounts); k += 2) {
    const int axis = x.rank() - 1 - k / 2;
    gradient = kFold(gradient, {axis, x.size(axis), amounts[k]});
  }
  give(call, gradient);
}

}  // namespace

std::vector<DialectOp> edge_pad_ops() {
  return {
      {"reflection_pad1d_backward.default", pad_gradient<fold_reflections>},
      {"reflection_pad2d_backward.default", pad_gradient<fold_reflections>},
      {"reflection_pad3d_backward.default", pad_gradient<fold_reflections>},
      {"replication_pad1d_backward.default", pad_gradient<fold_replicas>},
      {"replication_pad2d_backward.default", pad_gradient<fold_replicas>},
      {"replication_pad3d_backward.default", pad_gradient<fold_replicas>},
  };
}

}  // namespace kfuse::aten
