// The dialects that kfuse knows.
#pragma once

#include <vector>

#include "compiler/dialects/aten/aten.h"
#include "compiler/dialects/dialect.h"
#include "compiler/dialects/onnx/onnx.h"
#include "compiler/dialects/pd/pd.h"

namespace kfuse {

inline std::vector<Dialect> all_dialects() {
  return {aten::aten_dialect(), aten::prims_dialect(), aten::kfuse_dialect(),
          onnx_dialect(),       pd::pd_dialect(),      pd::pd_op_dialect()};
}

}  // namespace kfuse
