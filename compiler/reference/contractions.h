// Matrix products and convolutions on the host, written as their definitions are.
#pragma once

#include <span>

#include "compiler/ir/contraction.h"
#include "support/tensor.h"

namespace kfuse {

// Each fills `result`, which has its dtype and shape already. A float is summed in extended
// precision and rounded once.

void evaluate_product(const Tensor& left, const Tensor& right, Tensor& result);
void evaluate_convolution(const Convolution& convolution, const Tensor& images,
                          const Tensor& filters, std::span<const int64_t> symbols, Tensor& result);

}  // namespace kfuse
