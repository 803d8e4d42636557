// PyTorch's loss that picks each sample's score by its class, and its gradient.
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"

namespace kfuse::aten {
namespace {

// The values of the attribute "reduction".
enum LossReduction : uint8_t { kNoReduction, kMeanLoss, kSumLoss };

// What nll_loss and its gradient share. The tensors have an axis of size 1 for the classes.
struct Targets {
  int class_axis;
  int64_t reduction;
  Value is_counted;
  Value classes;  // 0 where the target is ignored.
  Value weights;  // Widened, and 0 where the target is ignored.
};

Targets read_targets(Call& call, Value scores) {
  const int axis = scores.rank() > 1 ? 1 : 0;
  const Expr class_count = scores.size(axis);
  const int64_t reduction = call.integer("reduction");
  if (reduction < kNoReduction || reduction > kSumLoss) call.refuse("the reduction is unknown");
  Shape shape = scores.shape();
  shape[axis] = 1;
  const Value given = reshape(cast(tensor(call, "target"), DType::kI64), shape);
  const Value is_counted = pointwise(Primitive::kNe, given, tensor(call, "ignore_index"));
  const Value classes = select(is_counted, given, like(given, 0));
  const Value table = call.has("weight") ? widen(tensor(call, "weight")) : like(scores, 1);
  const Value weights = take(broadcast_to(table, {class_count}), 0, classes);
  return {axis, reduction, is_counted, classes, select(is_counted, weights, like(weights, 0))};
}

// PyTorch's decomposition would round the sum of 16-bit losses, which may overflow, before
// dividing.
void nll_loss(Call& call) {
  const Value scores = widen(tensor(call));
  const Targets targets = read_targets(call, scores);
  const Value picked = take_along(scores, targets.class_axis, targets.classes);
  const Value losses = select(targets.is_counted, -picked * targets.weights, like(scores, 0));
  const auto total = [](Value x) { return reduce(Primitive::kAdd, x, axes_from(0, x), false); };
  if (targets.reduction == kNoReduction && scores.rank() > 1) {
    give(call, reshape(losses, result_type(call).shape));
    give(call, like(scores, 0), 1);
    return;
  }
  const Value weight = total(targets.weights);
  give(call, targets.reduction == kMeanLoss ? total(losses) / weight : total(losses));
  give(call, weight, 1);
}

void nll_loss_backward(Call& call) {
  const Value scores = widen(tensor(call));
  const Targets targets = read_targets(call, scores);
  Value gradient = widen(tensor(call, "grad_output"));
  if (volume(gradient.shape()) != 1) gradient = reshape(gradient, targets.classes.shape());
  const Value total_weight = widen(tensor(call, "total_weight"));
  if (targets.reduction == kMeanLoss) gradient = gradient / total_weight;
  const Shape shape = scores.shape();
  const Value classes = call.builder().index(axis_variables(shape)[targets.class_axis], shape);
  const Value is_target = pointwise(Primitive::kAnd, targets.is_counted,
                                    pointwise(Primitive::kEq, classes, targets.classes));
  give(call, select(is_target, -gradient * targets.weights, like(scores, 0)));
}

}  // namespace

std::vector<DialectOp> loss_ops() {
  return {
      {"nll_loss_forward.default", nll_loss},
      {"nll_loss2d_forward.default", nll_loss},
      {"nll_loss_backward.default", nll_loss_backward},
      {"nll_loss2d_backward.default", nll_loss_backward},
  };
}

}  // namespace kfuse::aten
