// Special functions, as formulas over the primitives.
//
// They take float64, in which a plain series keeps every digit of a float32 even beside the
// function's zeros. They do not have all the digits of a float64.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

Value log_gamma(Value x);
Value digamma(Value x);
Value inverse_erf(Value x);

}  // namespace kfuse
