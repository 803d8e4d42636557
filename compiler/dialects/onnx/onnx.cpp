#include "compiler/dialects/onnx/onnx.h"

#include "compiler/dialects/onnx/ops.h"

namespace kfuse {

Dialect onnx_dialect() {
  using namespace onnx_ops;
  Dialect dialect{"onnx", {}};
  for (const auto& table :
       {activation_ops(), attention_ops(), contraction_ops(), convolution_ops(), indexing_ops(),
        normalization_ops(), pointwise_ops(), pooling_ops(), quantization_ops(), rearranging_ops(),
        reduction_ops(), resize_ops(), shape_ops()}) {
    dialect.ops.insert(dialect.ops.end(), table.begin(), table.end());
  }
  return dialect;
}

}  // namespace kfuse
