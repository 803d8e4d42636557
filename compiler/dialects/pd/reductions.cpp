// Paddle's reductions, and batch normalisation.
#include "compiler/ops/reductions.h"
#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/tables.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::pd {
namespace {

std::vector<int64_t> reduced_axes(Call& call, Value x) {
  const std::vector<int64_t> axes =
      call.has("dim") ? call.integers("dim") : std::vector<int64_t>{0};
  return call.flag("reduce_all", false) || axes.empty() || x.rank() == 0 ? axes_from(0, x) : axes;
}

template <Primitive kCombiner>
void reduce_by(Call& call) {
  const Value x = require_float(call, Slots(call, {"X"})["X"]);
  call.define(0, reduce(kCombiner, x, reduced_axes(call, x), call.flag("keep_dim", false)));
}

void reduce_mean(Call& call) {
  const Value x = require_float(call, Slots(call, {"X"})["X"]);
  const Value average = mean(widen(x), reduced_axes(call, x), call.flag("keep_dim", false));
  call.define(0, cast(average, x.dtype()));
}

void batch_norm(Call& call) {
  const Slots in(call, {"X", "Scale", "Bias", "Mean", "Variance"});
  const std::string layout = call.text("data_layout", "NCHW");
  if (layout != "NCHW" && layout != "NHWC") {
    fail(invalid_argument("data_layout is NCHW or NHWC, not {}", quote(layout)));
  }
  normalise_batch(call, {in["X"], layout == "NHWC", in.optional("Mean"), in.optional("Variance"),
                         in.optional("Scale"), in.optional("Bias")});
}

}  // namespace

std::vector<DialectOp> reduction_ops() {
  return {
      {"reduce_sum", reduce_by<Primitive::kAdd>},
      {"reduce_min", reduce_by<Primitive::kMin>},
      {"reduce_max", reduce_by<Primitive::kMax>},
      {"reduce_mean", reduce_mean},
      {"batch_norm", batch_norm},
  };
}

}  // namespace kfuse::pd
