// The gradients of reflecting and replicating pads.
#include "compiler/ops/edge_pads.h"
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

template <Value (*kGradient)(Value, const PaddedAxis&)>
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
    gradient = kGradient(gradient, {axis, x.size(axis), amounts[k]});
  }
  give(call, gradient);
}

}  // namespace

std::vector<DialectOp> edge_pad_ops() {
  return {
      {"reflection_pad1d_backward.default", pad_gradient<gradient_of_reflection>},
      {"reflection_pad2d_backward.default", pad_gradient<gradient_of_reflection>},
      {"reflection_pad3d_backward.default", pad_gradient<gradient_of_reflection>},
      {"replication_pad1d_backward.default", pad_gradient<gradient_of_replication>},
      {"replication_pad2d_backward.default", pad_gradient<gradient_of_replication>},
      {"replication_pad3d_backward.default", pad_gradient<gradient_of_replication>},
  };
}

}  // namespace kfuse::aten
