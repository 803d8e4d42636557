// Paddle's matrix products and convolutions.
#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/tables.h"
#include "compiler/ops/contractions.h"
#include "support/status.h"

namespace kfuse::pd {
namespace {

// Paddle has spelt the flag in three ways.
Value factor(Call& call, Value x, std::initializer_list<std::string_view> transpose_flags) {
  bool is_transposed = false;
  for (const std::string_view flag : transpose_flags) is_transposed |= call.flag(flag, false);
  return is_transposed ? transpose_matrices(x) : x;
}

void matmul(Call& call) {
  const Slots in(call, {"X", "Y"});
  const Value left = factor(call, in["X"], {"trans_x", "transpose_X", "transpose_x"});
  const Value right = factor(call, in["Y"], {"trans_y", "transpose_Y", "transpose_y"});
  call.define(0, affine_product(left, right, call.real("alpha", 1), std::nullopt, 0));
}

void read_conv_padding(Call& call, ConvolutionArguments& arguments) {
  const std::vector<int64_t> pads = call.integers("paddings");
  const std::string rule = call.text("padding_algorithm", "EXPLICIT");
  if (rule == "EXPLICIT" && pads.size() == 4) {
    arguments.before = {pads[0], pads[2]};
    arguments.after = {pads[1], pads[3]};
  } else if (rule == "EXPLICIT") {
    arguments.before = arguments.after = pads;
  } else if (rule == "SAME") {
    arguments.same = ConvolutionArguments::Same::kUpper;
    arguments.dilations.clear();  // As in Paddle.
  } else if (rule != "VALID") {
    fail(invalid_argument("padding_algorithm cannot be {}", quote(rule)));
  }
}

void conv2d(Call& call) {
  const Slots in(call, {"Input", "Filter", "Bias"});
  for (const char* hint : {"exhaustive_search", "is_test", "workspace_size_MB"}) call.ignore(hint);
  const Value images = require_float(call, in["Input"]);
  if (images.rank() != 4) fail(invalid_argument("Input must have 4 axes"));
  const std::string format = call.text("data_format", "NCHW");
  if (format != "NCHW" && format != "NHWC" && format != "AnyLayout") {
    fail(invalid_argument("data_format is NCHW or NHWC, not {}", quote(format)));
  }
  ConvolutionArguments arguments{.strides = call.integers("strides"),
                                 .dilations = call.integers("dilations"),
                                 .groups = call.integer("groups", 1)};
  read_conv_padding(call, arguments);
  const auto convolve = [&](Value x) {
    return convolution(x, in["Filter"], in.optional("Bias"), arguments);
  };
  call.define(0, format == "NHWC" ? channels_to_last(convolve(channels_to_second(images)))
                                  : convolve(images));
}

}  // namespace

std::vector<DialectOp> contraction_ops() {
  return {
      {"matmul", matmul}, {"matmul_v2", matmul}, {"conv2d", conv2d}, {"depthwise_conv2d", conv2d}};
}

}  // namespace kfuse::pd
