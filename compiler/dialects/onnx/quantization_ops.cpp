// ONNX's linear quantisation to integers and to 8-bit floats, and the products of quantised
// tensors.
#include "compiler/dialects/onnx/convolution_ops.h"
#include "compiler/dialects/onnx/ops.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

// The attributes that name an element type hold 0 for "not given".
DType dtype_or(Call& call, std::string_view name, DType otherwise) {
  const Expr* number = call.attribute(name).as<Expr>();
  return number && *number == 0 ? otherwise : dtype_attribute(call, name, otherwise);
}

Value integer_input(const Call& call, int position) {
  const Value x = call.input(position);
  if (is_8_bit_float(x.dtype()))
    call.refuse(fmt::format("{} is not supported", name_of(x.dtype())));
  if (!is_integer(x.dtype())) {
    fail(invalid_argument("input {} must hold integers, not {}", position, name_of(x.dtype())));
  }
  return x;
}

// A scale or a zero point in a shape that broadcasts to x's: one number, or one for each position
// along `axis`.
Value per_position(Value parameter, Value x, int64_t axis) {
  if (volume(parameter.shape()) == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along_axis(parameter, x, axis) : parameter;
}

// The same for an input of QuantizeLinear or DequantizeLinear, which may have one for each block.
Value quantization_parameter(Call& call, int position, Value x) {
  const Value parameter = call.input(position);
  const int64_t axis = call.integer("axis", 1);
  // No axis is longer, and a longer block would overflow the count of blocks.
  const int64_t block = std::min(call.integer("block_size", 0), kMaxElements);
  if (block == 0 || volume(parameter.shape()) == 1) {
    return broadcast_to(per_position(parameter, x, axis), x.shape());
  }
  const int along = checked_axis(axis, x.rank());
  if (block < 0) fail(invalid_argument("block_size cannot be negative"));
  Shape blocks = x.shape();
  blocks[along] = ceil_div(blocks[along], block);
  IndexMap map = axis_variables(x.shape());
  map[along] = floor_div(map[along], block);
  return view(broadcast_to(parameter, blocks), x.shape(), map);
}

// Rounds to even, adds the zero point, and saturates at the ends of the zero point's dtype.
Value to_levels(Value steps, Value zero_point) {
  const DType dtype = zero_point.dtype();
  if (!is_integer(dtype) || bytes_of(dtype) > 2) {
    fail(unimplemented("it quantises to {}", name_of(dtype)));
  }
  const Value whole = pointwise(Primitive::kRint, widen(steps));
  const Value level = whole + cast(zero_point, whole.dtype());
  const Value raised = pointwise(Primitive::kMax, level, like(level, Scalar::lowest(dtype).real()));
  return cast(pointwise(Primitive::kMin, raised, like(level, Scalar::highest(dtype).real())),
              dtype);
}

Value quantize(Call& call) {
  const Value x = call.input(0);
  const DType precision = dtype_or(call, "precision", float_input(call, 1).dtype());
  const Value scale = cast(quantization_parameter(call, 1, x), precision);
  const DType dtype = dtype_or(call, "output_dtype", DType::kU8);
  const Value zero_point = call.optional_input(2)
                               ? quantization_parameter(call, 2, x)
                               : call.builder().fill(Scalar::from_integer(dtype, 0));
  const Value steps = cast(x, precision) / scale;
  if (is_8_bit_float(zero_point.dtype())) {
    const Value wide = widen(steps);
    const Value level = call.optional_input(2) ? wide + cast(zero_point, wide.dtype()) : wide;
    return cast_as_asked(call, level, zero_point.dtype());
  }
  call.ignore("saturate");
  return to_levels(steps, zero_point);
}

Value dequantize(Call& call) {
  const Value x = is_8_bit_float(call.input(0).dtype()) ? call.input(0) : integer_input(call, 0);
  const DType dtype = dtype_or(call, "output_dtype", float_input(call, 1).dtype());
  Value steps = cast(x, DType::kF32);
  if (call.optional_input(2)) steps = steps - cast(quantization_parameter(call, 2, x), DType::kF32);
  return cast(steps * cast(quantization_parameter(call, 1, x), DType::kF32), dtype);
}

// Quantises x to the 256 levels of u8, which span x and 0.
Value quantize_by_range(Call& call) {
  const Value x = widen(float_input(call, 0));
  const Value zero = like(x, 0);
  const auto end = [&](Primitive extreme) {
    return pointwise(extreme, reduce(extreme, x, axes_from(0, x), false), zero);
  };
  const Value low = end(Primitive::kMin);
  const Value span = end(Primitive::kMax) - low;
  const Value step = span / like(x, 255);
  const Value is_flat = pointwise(Primitive::kEq, span, zero);
  const Value scale = select(is_flat, like(x, 1), step);
  const Value bottom = cast(zero, DType::kU8);
  const Value zero_point = to_levels(-low / scale, bottom);
  call.define(1, scale);
  call.define(2, zero_point);
  return to_levels(x / scale, zero_point);
}

// An operand of an integer product, less its zero point, which may vary along `axis`.
Value centred_operand(Call& call, int position, int zero_position, int64_t axis) {
  const Value x = cast(integer_input(call, position), DType::kI32);
  if (!call.optional_input(zero_position)) return x;
  const Value zero_point = cast(integer_input(call, zero_position), DType::kI32);
  return x - broadcast_to(per_position(zero_point, x, axis), x.shape());
}

constexpr int64_t kRowAxis = -2;
constexpr int64_t kColumnAxis = -1;

Value integer_mat_mul(Call& call) {
  const Value left = centred_operand(call, 0, 2, kRowAxis);
  return matrix_product(left, centred_operand(call, 1, 3, kColumnAxis));
}

Value integer_conv(Call& call) {
  const Value images = centred_operand(call, 0, 2, 1);
  const Value filters = centred_operand(call, 1, 3, 0);
  return convolution(images, filters, std::nullopt, read_convolution(call, filters));
}

// The QLinear ops take two operands and a result, each with a scale and a zero point. The scale of
// an operand may vary along one axis of the sums.
Value requantize(Call& call, Value sums, int64_t first_axis, int64_t second_axis) {
  const auto scale = [&](int position, int64_t axis) {
    return per_position(widen(float_input(call, position)), sums, axis);
  };
  const Value first = scale(1, first_axis);
  const Value both = first * scale(4, second_axis);
  const Value factor = cast(both / reshape(widen(float_input(call, 6)), {}), DType::kF64);
  const Value steps = cast(sums, DType::kF64);
  const Value zero_point = reshape(call.input(7), {});
  return to_levels(steps * broadcast_to(factor, sums.shape()), zero_point);
}

Value quantized_mat_mul(Call& call) {
  const Value left = centred_operand(call, 0, 2, kRowAxis);
  const Value right = centred_operand(call, 3, 5, kColumnAxis);
  const bool scales_whole = volume(call.input(1).shape()) * volume(call.input(4).shape()) == 1;
  if ((left.rank() < 2 || right.rank() < 2) && !scales_whole) {
    call.refuse("a product with a vector must have one scale for each operand");
  }
  return requantize(call, matrix_product(left, right), kRowAxis, kColumnAxis);
}

Value quantized_conv(Call& call) {
  const Value images = centred_operand(call, 0, 2, 1);
  const Value filters = centred_operand(call, 3, 5, 0);
  reshape(call.input(1), {});  // The images have one scale.
  const Value sums =
      convolution(images, filters, call.optional_input(8), read_convolution(call, filters));
  return requantize(call, sums, 1, 1);
}

}  // namespace

std::vector<DialectOp> quantization_ops() {
  return {
      {"ConvInteger", takes<4, integer_conv>},
      {"DequantizeLinear", takes<3, dequantize>},
      {"DynamicQuantizeLinear", takes<1, quantize_by_range>},
      {"MatMulInteger", takes<4, integer_mat_mul>},
      {"QLinearConv", takes<9, quantized_conv>},
      {"QLinearMatMul", takes<8, quantized_mat_mul>},
      {"QuantizeLinear", takes<3, quantize>},
  };
}

}  // namespace kfuse::onnx_ops
