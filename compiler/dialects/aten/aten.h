// PyTorch's ops, as AOTAutograd leaves them: "aten.add.Tensor", "prims.iota.default".
//
// Every argument is an attribute, named as in the op's schema, and a tensor is an `input`
// reference. Every node declares its result types, and their dtypes are taken as given, since they
// depend on PyTorch's default dtype. Ops that read a tensor's storage, such as as_strided, are
// never converted: a value here has no storage.
//
// The versions of aten and prims follow PyTorch's casts:
//   1. As in PyTorch 2.11.
//   2. A cast to f8e4m3fn overflows to its largest number, not to NaN.
//   3. An f64 is rounded to a narrow float once, not through f32, as in PyTorch 2.16.
#pragma once

#include "compiler/dialects/dialect.h"

namespace kfuse::aten {

// Whether it is one of PyTorch's matrix products, convolutions or attentions, or a gradient of one.
bool is_library_op(std::string_view op);
ExternalCall::Timing timing_of(std::string_view op);

Dialect aten_dialect();
Dialect prims_dialect();
// The op that the PyTorch backend writes for random draws.
Dialect kfuse_dialect();

}  // namespace kfuse::aten
