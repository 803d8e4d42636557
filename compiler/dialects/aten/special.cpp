// PyTorch's special functions. Their formulas have the digits of float32, so float64 is refused.
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/special_functions.h"

namespace kfuse::aten {
namespace {

template <Value (*kFormula)(Value)>
void in_float64(Call& call) {
  const DType dtype = result_type(call).dtype;
  if (dtype == DType::kF64) call.refuse("its formula has only the digits of float32");
  give(call, kFormula(cast(to_dtype(call, tensor(call), dtype), DType::kF64)));
}

}  // namespace

std::vector<DialectOp> special_ops() {
  return {
      {"lgamma.default", in_float64<log_gamma>},
      {"digamma.default", in_float64<digamma>},
      {"erfinv.default", in_float64<inverse_erf>},
  };
}

}  // namespace kfuse::aten
