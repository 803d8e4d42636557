// ONNX's convolution and its transpose.
#include "compiler/dialects/onnx/convolution_ops.h"

#include "compiler/dialects/formulas.h"
#include "compiler/dialects/onnx/ops.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

using Same = ConvolutionArguments::Same;

Value conv(Call& call) {
  const Value images = float_input(call, 0);
  const Value filters = call.input(1);
  return convolution(images, filters, call.optional_input(2), read_convolution(call, filters));
}

// From [channels, filters / groups, window...] to [filters, channels / groups, window...], with the
// window reversed.
Value transposed_filters(Value filters, int64_t groups) {
  const Expr channels = floor_div(filters.size(0), groups);
  const Expr per_group = filters.size(1);
  filters.builder().require_equal(channels * groups, filters.size(0), [&] {
    return fmt::format("filters {} do not form {} groups", to_string(filters.shape()), groups);
  });
  if (!filters.builder().ok()) return filters;
  Shape shape = filters.shape();
  shape[0] = per_group * groups;
  shape[1] = channels;
  const Coordinates at = axis_variables(shape);
  IndexMap map = {floor_div(at[0], per_group) * channels + at[1], mod(at[0], per_group)};
  for (int k = 2; k < filters.rank(); ++k) map.push_back(shape[k] - 1 - at[k]);
  return view(filters, shape, map);
}

// x with `stride` - 1 zeros after each element of an axis.
Value spread_out(Value x, int axis, int64_t stride) {
  Shape shape = x.shape();
  Shape with_gaps = shape;
  with_gaps.insert(with_gaps.begin() + axis + 1, 1);
  shape[axis] *= stride;
  return reshape(pad(reshape(x, with_gaps), axis + 1, 0, stride - 1, like(x, 0)), shape);
}

// It is a plain convolution of images that were spread out by the strides.
Value conv_transpose(Call& call) {
  Builder& builder = call.builder();
  Value images = float_input(call, 0);
  const Value filters = call.input(1);
  const ConvolutionArguments given = read_convolution(call, filters);
  if (images.rank() < 3 || filters.rank() != images.rank() || given.groups < 1) {
    builder.fail(invalid_argument("filters {} in {} groups do not fit images {}",
                                  to_string(filters.shape()), given.groups,
                                  to_string(images.shape())));
    return images;
  }
  const size_t count = images.rank() - 2;
  const auto strides = list_of_length(call, "strides", count, 1);
  const auto dilations = list_of_length(call, "dilations", count, 1);
  const auto pads = list_of_length(call, "pads", 2 * count, 0);
  const auto extras = list_of_length(call, "output_padding", count, 0);
  const auto lengths = list_of_length(call, "output_shape", count, 0);
  for (size_t k = 0; k < count && builder.ok(); ++k) {
    if (std::min({strides[k] - 1, pads[k], pads[count + k], extras[k], lengths[k]}) < 0) {
      builder.fail(invalid_argument("a stride must be positive, and no pad or size negative"));
      break;
    }
    const int axis = static_cast<int>(k) + 2;
    const Expr size = images.size(axis);
    const Expr overlap = (filters.size(axis) - 1) * dilations[k];
    const Expr whole = (size - 1) * strides[k] + overlap + 1 + extras[k];
    Expr cut = pads[k];
    Expr length = whole - pads[k] - pads[count + k];
    if (call.has("output_shape") || given.same != Same::kNo) {
      length = call.has("output_shape") ? lengths[k] : size * strides[k];
      cut = floor_div(max(whole - length, 0) + int{given.same != Same::kUpper}, 2);
    }
    images = pad_or_cut(spread_out(images, axis, strides[k]), axis, overlap - cut,
                        length + cut - size * strides[k], like(images, 0));
  }
  return convolution(images, transposed_filters(filters, given.groups), call.optional_input(2),
                     {.dilations = dilations, .groups = given.groups});
}

}  // namespace

ConvolutionArguments read_convolution(Call& call, Value filters) {
  const Shape window = call.sizes("kernel_shape");
  for (int k = 0; k < std::ssize(window); ++k) {
    call.builder().require_equal(window[k], filters.size(k + 2), [&] {
      return fmt::format("kernel_shape {} is not that of the filters, {}", to_string(window),
                         to_string(filters.shape()));
    });
  }
  ConvolutionArguments arguments{.strides = call.integers("strides"),
                                 .dilations = call.integers("dilations"),
                                 .groups = call.integer("group", 1)};
  const std::vector<int64_t> pads = call.integers("pads");
  const auto middle = pads.begin() + std::ssize(pads) / 2;
  switch (auto_pad(call)) {
    case AutoPad::kNotSet:
      arguments.before.assign(pads.begin(), middle);
      arguments.after.assign(middle, pads.end());
      break;
    case AutoPad::kSameUpper: arguments.same = Same::kUpper; break;
    case AutoPad::kSameLower: arguments.same = Same::kLower; break;
    case AutoPad::kValid: break;
  }
  return arguments;
}

std::vector<DialectOp> convolution_ops() {
  return {{"Conv", takes<3, conv>}, {"ConvTranspose", takes<3, conv_transpose>}};
}

}  // namespace kfuse::onnx_ops
