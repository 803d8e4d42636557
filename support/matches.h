// The rule by which a computed tensor matches a framework's. `kfuse run --check`, KFUSE_CHECK and
// the tests all apply it through this function.
#pragma once

#include <absl/status/status.h>

#include <optional>

#include "support/tensor.h"

namespace kfuse {

// What is known of the right value of one result. The tensors have one shape.
struct Expected {
  // The result of a framework, or of the host evaluator.
  Tensor reference;
  // The same computation in float64.
  Tensor truth;
  // For each element, how far rounding alone can take it from the truth, in float64. It is infinite
  // where that is not known. The element's own size cannot tell, since a sum may cancel.
  std::optional<Tensor> error_bounds;
  // A framework's float64 is less accurate than the host evaluator's, which sums in extended
  // precision. Against one, a unit in the last place is epsilon times the number, up to twice the
  // gap.
  bool is_from_framework = false;
};

// Integers and booleans must equal the reference. A float may equal the reference, or the truth
// once rounded: a framework's 16-bit intermediate may overflow where a float32 one does not. Any
// other float must be finite, and its error against the truth must be within two limits:
//
//   - twice the reference's largest error, plus 4 units in the last place of the largest element;
//   - twice the reference's error in that element, plus the element's error bound.
//
// The first is the tighter for large elements, and the second for small ones. Where the truth is
// not finite, the reference stands for it.
//
// The error's message continues a sentence such as "y differs", and names the first bad element.
absl::Status check_matches(const Tensor& actual, const Expected& expected);

}  // namespace kfuse
