// The reductions that take more than one primitive.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "compiler/ops/builder.h"

namespace kfuse {

// The position of the first NaN, or else of the first extreme by kMin or kMax, counted in row-major
// order over `axes`.
Value position_of_extreme(Primitive combiner, Value x, std::span<const int64_t> axes,
                          bool keep_axes);

// The others take floats.

// The mean of equal values is their value, so that they are centred to 0. A mean of squares is a
// scale and centres nothing, so it is a plain quotient, which costs less.
Value mean(Value x, std::span<const int64_t> axes, bool keep_axes);
Value log_sum_exp(Value x, std::span<const int64_t> axes, bool keep_axes);

// The p-norm of the elements that `sum` adds up, for a finite order other than 0.
Value p_norm(Value x, double order, absl::FunctionRef<Value(Value)> sum);
// The p-norm along axes, for any order. That of order 0 counts the elements that are not 0.
Value p_norm(Value x, double order, std::span<const int64_t> axes, bool keep_axes);

// The moments are taken in two passes, which stays accurate when the mean dwarfs the spread.
// Reduced axes are kept.
struct Moments {
  Value mean;
  Value centred;
  Value sum_of_squares;  // Of `centred`.
};
Moments moments(Value x, std::span<const int64_t> axes);

}  // namespace kfuse
