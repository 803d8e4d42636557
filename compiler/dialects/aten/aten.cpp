#include "compiler/dialects/aten/aten.h"

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"

namespace kfuse::aten {
namespace {

void convert_element_type(Call& call) {
  call.ignore("dtype");
  give(call, tensor(call, "a"));
}

void iota(Call& call) {
  ignore_tensor_options(call);
  call.ignore("requires_grad");
  const Shape shape = {call.size("length")};
  const Value position = call.builder().index(axis_variables(shape)[0], shape);
  give(call, operand(call, "start").value + position * operand(call, "step").value);
}

}  // namespace

Dialect aten_dialect() {
  Dialect dialect{"aten"};
  for (const auto& part :
       {pointwise_ops(), special_ops(), reduction_ops(), contraction_ops(), pooling_ops(),
        edge_pad_ops(), view_ops(), indexing_ops(), search_ops(), loss_ops(), assembly_ops()}) {
    dialect.ops.insert(dialect.ops.end(), part.begin(), part.end());
  }
  return dialect;
}

Dialect prims_dialect() {
  return {"prims",
          {{"convert_element_type.default", convert_element_type}, {"iota.default", iota}}};
}

}  // namespace kfuse::aten
