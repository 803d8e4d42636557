// ONNX's matrix products.
#include "compiler/dialects/onnx/einsum.h"
#include "compiler/dialects/onnx/ops.h"
#include "compiler/ops/contractions.h"

namespace kfuse::onnx_ops {
namespace {

Value mat_mul(Call& call) {
  const Value left = call.input(0);
  return matrix_product(left, call.input(1));
}

Value gemm(Call& call) {
  const auto matrix = [&](int position, std::string_view flag) {
    const Value x = call.input(position);
    const bool takes_any_rank = position == 0 && call.version() >= 29;
    if (!takes_any_rank) require_rank(call, position, 2);
    return call.flag(flag, false) ? transpose_matrices(x) : x;
  };
  const Value left = matrix(0, "transA");
  const Value right = matrix(1, "transB");
  const double alpha = call.real("alpha", 1);
  return affine_product(left, right, alpha, call.optional_input(2), call.real("beta", 1));
}

Value einstein_sum(Call& call) {
  const std::vector<Value> operands = all_inputs(call);
  return einsum(call.text("equation"), operands);
}

}  // namespace

std::vector<DialectOp> contraction_ops() {
  return {
      {"Einsum", takes<kVariadic, einstein_sum>},
      {"Gemm", takes<3, gemm>},
      {"MatMul", takes<2, mat_mul>},
  };
}

}  // namespace kfuse::onnx_ops
