// The steps that a random graph grows by: a primitive, a view, or a few ops that the compiler
// treats as one thing. Any step may fail().
#pragma once

#include <span>

#include "compiler/ops/builder.h"
#include "tests/random/choices.h"

namespace kfuse::testing {

// Later ones are likelier.
Value recent_value(Choices& choices, std::span<const Value> values);

// Gapless, and mostly row-major.
Strides draw_dense_strides(Choices& choices, const Shape& shape);

// Something made from x, and perhaps from other `values`. At its simplest, it is x.
Value draw_step(Choices& choices, std::span<const Value> values, Value x);

// x with some elements changed, in a way that could be done in its buffer.
Value draw_update(Choices& choices, std::span<const Value> values, Value x);

}  // namespace kfuse::testing
