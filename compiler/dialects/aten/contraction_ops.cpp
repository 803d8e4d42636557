// PyTorch's matrix products and convolutions.
#include <algorithm>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/contractions.h"

namespace kfuse::aten {
namespace {

void mm(Call& call) {
  const Value left = tensor(call);
  call.define(0, matrix_product(left, tensor(call, "mat2")));
}

void add_product(Call& call, std::string_view left_name, std::string_view right_name) {
  const auto factor = [&](std::string_view name) {
    const Attribute& attribute = call.attribute(name);
    if (attribute.as<bool>() || attribute.as<std::string>()) {
      call.refuse("a factor is not a real number");
    }
    return call.real(name, 1);
  };
  const Value left = tensor(call, left_name);
  const Value right = tensor(call, right_name);
  const Value addend = tensor(call);
  const double alpha = factor("alpha");
  const double beta = factor("beta");
  if (alpha == 0) call.refuse("PyTorch may skip a product whose factor is 0");
  if (addend.dtype() != left.dtype()) call.refuse("its dtypes differ");
  call.define(0, affine_product(left, right, alpha, addend, beta));
}

void addmm(Call& call) { add_product(call, "mat1", "mat2"); }
void baddbmm(Call& call) { add_product(call, "batch1", "batch2"); }

void convolve(Call& call) {
  const Value images = tensor(call, "input");
  const Value filters = tensor(call, "weight");
  const std::optional<Value> bias = call.tensor(call.attribute("bias"));
  // One number stands for all the axes.
  const auto list = [&](std::string_view name) {
    std::vector<int64_t> numbers = call.integers(name);
    if (numbers.size() == 1) numbers.resize(std::max(images.rank() - 2, 1), numbers[0]);
    return numbers;
  };
  if (call.flag("transposed")) call.refuse("a transposed convolution is not supported");
  if (volume(images.shape()) == 0) call.refuse("PyTorch has its own rules for empty images");
  if (bias && bias->dtype() != images.dtype()) call.refuse("its dtypes differ");
  call.ignore("output_padding");
  const ConvolutionArguments arguments{.strides = list("stride"),
                                       .dilations = list("dilation"),
                                       .before = list("padding"),
                                       .after = list("padding"),
                                       .groups = call.integer("groups")};
  call.define(0, convolution(images, filters, bias, arguments));
}

}  // namespace

std::vector<DialectOp> contraction_ops() {
  return {{"mm.default", mm},
          {"bmm.default", mm},
          {"addmm.default", addmm},
          {"baddbmm.default", baddbmm},
          {"convolution.default", convolve}};
}

}  // namespace kfuse::aten
