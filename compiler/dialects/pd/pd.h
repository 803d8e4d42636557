// Paddle's operators, in their two forms.
#pragma once

#include "compiler/dialects/dialect.h"

namespace kfuse::pd {

// The legacy form: "pd.relu", "pd.elementwise_add_grad". A node passes its tensors by name, as
// `input` attributes such as "X" and "Out@GRAD", or else by position, in the order of the op's
// signature. Results are always in that order.
Dialect pd_dialect();

// The form in PIR, the IR of the programs that Paddle 3 saves: "pd_op.add". Some names mean other
// ops than they did, and shapes and axes are operands: see pir/operands.h.
Dialect pd_op_dialect();

}  // namespace kfuse::pd
