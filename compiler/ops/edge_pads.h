// Pads an axis with copies of its own elements, and takes the gradients of such pads.
#pragma once

#include "compiler/ops/builder.h"

namespace kfuse {

// With three elements on each side, the axis `a b c d` becomes:
enum class EdgeMode : uint8_t {
  kReplicate,          // a a a | a b c d | d d d
  kWrap,               // b c d | a b c d | a b c
  kReflect,            // d c b | a b c d | c b a. A longer pad is an error of the run.
  kReflectRepeatedly,  // The same, but a longer pad turns again at each end.
};

// A negative amount cuts elements off that end first, and only those that are left are copied.
Value pad_with_elements(Value x, int axis, const Expr& before, const Expr& after, EdgeMode mode);

// An axis of `size` elements, whose first stands at `before` in the padded tensor. That is negative
// where the pad cuts elements off.
struct PaddedAxis {
  int axis;
  Expr size;
  Expr before;
};

// Each element collects the gradients of its own copies, so these need no atomics.
Value gradient_of_reflection(Value gradient, const PaddedAxis& along);
Value gradient_of_replication(Value gradient, const PaddedAxis& along);

}  // namespace kfuse
