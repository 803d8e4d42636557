// ONNX's operators that pad, repeat or shuffle a tensor, or mask it by position.
#include <algorithm>

#include "compiler/dialects/onnx/ops.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kWrap };

// The element of an axis of `size` that stands at `position`, which may lie beyond either end.
Expr element_beyond_ends(PadMode mode, const Expr& position, const Expr& size) {
  if (mode == PadMode::kEdge) return max(min(position, size - 1), 0);
  if (mode == PadMode::kWrap) return mod(position, max(size, 1));
  const Expr period = max(size * 2 - 2, 1);
  const Expr phase = mod(position, period);
  return min(phase, period - phase);
}

// Negative amounts cut first, and only what is left is repeated.
Value pad_with_elements(Value x, int axis, const Expr& before, const Expr& after, PadMode mode) {
  x = pad_or_cut(x, axis, min(before, 0), min(after, 0), like(x, 0));
  const Expr size = x.size(axis);
  const Expr length = size + max(before, 0) + max(after, 0);
  if (length == size) return x;
  if (size == 0) fail(invalid_argument("axis {} has no element to pad with", axis));
  Shape shape = x.shape();
  shape[axis] = length;
  ensure(check_shape(shape));
  IndexMap map = axis_variables(shape);
  map[axis] = element_beyond_ends(mode, map[axis] - max(before, 0), size);
  if (size.range().min > 0) return view(x, shape, map);
  // An axis that turns out empty is an error of the run.
  return gather(x, {shape, map, {{axis, x.builder().index(map[axis], shape)}}});
}

Value pad_axes(Call& call) {
  Value x = call.input(0);
  const auto mode = choice<PadMode>(call, "mode", {"constant", "edge", "reflect", "wrap"});
  const Shape amounts = required_sizes(call, 1);
  const std::optional<Value> given = call.optional_input(2);
  const Value filler = given && mode == PadMode::kConstant ? reshape(*given, {}) : like(x, 0);
  const std::vector<int64_t> axes =
      call.optional_input(3) ? integers_input(call, 3) : axes_from(0, x);
  distinct_axes(axes, x.rank());
  if (amounts.size() != 2 * axes.size()) {
    fail(invalid_argument("{} pads are not two for each of {} axes", amounts.size(), axes.size()));
  }
  for (size_t k = 0; k < axes.size(); ++k) {
    const int axis = checked_axis(axes[k], x.rank());
    const Expr& after = amounts[axes.size() + k];
    x = mode == PadMode::kConstant ? pad_or_cut(x, axis, amounts[k], after, filler)
                                   : pad_with_elements(x, axis, amounts[k], after, mode);
  }
  return x;
}

Value tile(Call& call) {
  const Value x = call.input(0);
  const Shape counts = required_sizes(call, 1);
  if (std::ssize(counts) != x.rank() || !std::ranges::all_of(counts, provably_nonnegative)) {
    fail(invalid_argument("repeats {} are not a count for each of {} axes", to_string(counts),
                          x.rank()));
  }
  return tiled(x, counts);
}

// The side of the blocks that DepthToSpace and SpaceToDepth move.
Expr block_side(Call& call) {
  constexpr int64_t kLargest = int64_t{1} << 24;
  const int64_t side = call.integer("blocksize");
  require_rank(call, 0, 4);
  if (side < 1 || side > kLargest) {
    fail(invalid_argument("blocksize must be from 1 to 2^24, not {}", side));
  }
  return side;
}

BlockOrder block_order(Call& call) { return choice<BlockOrder>(call, "mode", {"DCR", "CRD"}); }

Value depth_to_space(Call& call) {
  const Value x = call.input(0);
  const Expr side = block_side(call);
  return channels_into_pixels(x, side, block_order(call));
}

Value space_to_depth(Call& call) {
  const Value x = call.input(0);
  const Expr side = block_side(call);
  const Expr images = x.size(0);
  const Expr channels = x.size(1);
  const Expr height = floor_div(x.size(2), side);
  const Expr width = floor_div(x.size(3), side);
  const Value blocks = reshape(x, {images, channels, height, side, width, side});
  const auto order = block_order(call) == BlockOrder::kChannelFirst
                         ? std::vector<int64_t>{0, 1, 3, 5, 2, 4}
                         : std::vector<int64_t>{0, 3, 5, 1, 2, 4};
  return reshape(transpose(blocks, order), {images, channels * side * side, height, width});
}

// For each element of x's last two axes, its column less its row.
Value diagonal_numbers(Value x) {
  const Shape matrix = {x.size(-2), x.size(-1)};
  const Coordinates at = axis_variables(matrix);
  return x.builder().index(at[1] - at[0], matrix);
}

Value triangle(Call& call) {
  const Value x = call.input(0);
  const Value diagonals = diagonal_numbers(x);
  const std::optional<Value> given = call.optional_input(1);
  const Value edge = given ? reshape(*given, {}) : like(diagonals, 0);
  const Value is_kept = call.flag("upper", true) ? pointwise(Primitive::kLe, edge, diagonals)
                                                 : pointwise(Primitive::kLe, diagonals, edge);
  return select(is_kept, x, like(x, 0));
}

Value eye_like(Call& call) {
  const Value x = call.input(0);
  require_rank(call, 0, 2);
  const Value diagonals = diagonal_numbers(x);
  const Value chosen = call.builder().fill(Scalar::from_integer(DType::kI64, call.integer("k", 0)));
  return cast(pointwise(Primitive::kEq, diagonals, chosen),
              dtype_attribute(call, "dtype", x.dtype()));
}

Expr class_count(Call& call) {
  if (is_signed_integer(call.input(1).dtype())) {
    if (const Shape sizes = sizes_input(call, 1); sizes.size() == 1) return sizes[0];
  }
  return Scalar::from_real(DType::kI64, real_input(call, 1)).integer();
}

Value one_hot(Call& call) {
  const Value indices = cast(call.input(0), DType::kI64);
  const Expr depth = class_count(call);
  const int axis = checked_axis(call.integer("axis", -1), indices.rank() + 1);
  Shape shape = indices.shape();
  shape.insert(shape.begin() + axis, 1);
  const Value chosen = reshape(count_from_end(indices, depth), shape);
  shape[axis] = depth;
  ensure(check_shape(shape));
  const Value is_hot =
      pointwise(Primitive::kEq, chosen, positions_along(call.builder(), shape, axis));
  const Value values = reshape(call.input(2), {2});
  const Value off = reshape(slice(values, 0, 0, 1), {});
  return select(is_hot, reshape(slice(values, 0, 1, 1), {}), off);
}

}  // namespace

std::vector<DialectOp> rearranging_ops() {
  return {
      {"DepthToSpace", takes<1, depth_to_space>},
      {"EyeLike", takes<1, eye_like>},
      {"OneHot", takes<3, one_hot>},
      {"Pad", takes<4, pad_axes>},
      {"SpaceToDepth", takes<1, space_to_depth>},
      {"Tile", takes<2, tile>},
      {"Trilu", takes<2, triangle>},
  };
}

}  // namespace kfuse::onnx_ops
