#include "compiler/ops/rearrangements.h"

#include "support/status.h"

namespace kfuse {
namespace {

// The position whose element a roll brings to `position`.
Expr before_roll(const Expr& position, const Expr& shift, const Expr& size) {
  return mod(position + mod(-shift, size), size);
}

}  // namespace

Value flip(Value x, int64_t axis) {
  const int along = checked_axis(axis, x.rank());
  IndexMap map = axis_variables(x.shape());
  map[along] = x.size(along) - 1 - map[along];
  return view(x, x.shape(), map);
}

Value roll(Value x, int64_t axis, const Expr& shift) {
  const int along = checked_axis(axis, x.rank());
  IndexMap map = axis_variables(x.shape());
  map[along] = before_roll(map[along], shift, x.size(along));
  return view(x, x.shape(), map);
}

Value roll_flat(Value x, const Expr& shift) {
  const Shape shape = x.shape();
  const Expr position = offset_of(axis_variables(shape), row_major_strides(shape));
  return view(x, shape, unflatten(before_roll(position, shift, volume(shape)), shape));
}

Value tiled(Value x, Shape counts) {
  const int added = static_cast<int>(counts.size()) - x.rank();
  if (added < 0) fail(invalid_argument("there are fewer repeats than axes"));
  ensure(check_shape(counts));
  Shape shape = std::move(counts);
  for (int axis = 0; axis < x.rank(); ++axis) shape[added + axis] *= x.size(axis);
  ensure(check_shape(shape));
  IndexMap map;
  for (int axis = 0; axis < x.rank(); ++axis) {
    map.push_back(mod(Expr::variable(added + axis, shape[added + axis]), x.size(axis)));
  }
  return view(x, shape, map);
}

Value channels_into_pixels(Value x, const Expr& side, BlockOrder order) {
  const Expr images = x.size(0);
  const Expr channels = floor_div(x.size(1), side * side);
  const Expr height = x.size(2);
  const Expr width = x.size(3);
  const Value blocks = order == BlockOrder::kChannelFirst
                           ? transpose(reshape(x, {images, channels, side, side, height, width}),
                                       std::to_array<int64_t>({0, 1, 4, 2, 5, 3}))
                           : transpose(reshape(x, {images, side, side, channels, height, width}),
                                       std::to_array<int64_t>({0, 3, 4, 1, 5, 2}));
  return reshape(blocks, {images, channels, height * side, width * side});
}

Value pixels_into_channels(Value x, const Expr& side, BlockOrder order) {
  const Expr images = x.size(0);
  const Expr channels = x.size(1);
  const Expr height = floor_div(x.size(2), side);
  const Expr width = floor_div(x.size(3), side);
  const Value blocks = reshape(x, {images, channels, height, side, width, side});
  const auto axes = order == BlockOrder::kChannelFirst ? std::to_array<int64_t>({0, 1, 3, 5, 2, 4})
                                                       : std::to_array<int64_t>({0, 3, 5, 1, 2, 4});
  return reshape(transpose(blocks, axes), {images, channels * side * side, height, width});
}

Value interleave_groups(Value x, int64_t groups) {
  const Value blocks =
      reshape(x, {x.size(0), groups, floor_div(x.size(1), groups), x.size(2), x.size(3)});
  return reshape(transpose(blocks, std::to_array<int64_t>({0, 2, 1, 3, 4})), x.shape());
}

Value diagonal_numbers(Value x) {
  const Shape matrix = {x.size(-2), x.size(-1)};
  const Coordinates at = axis_variables(matrix);
  return x.builder().index(at[1] - at[0], matrix);
}

Value triangle(Value x, Triangle kept, Value diagonal) {
  const Value numbers = diagonal_numbers(x);
  const Value is_kept = kept == Triangle::kUpper ? pointwise(Primitive::kLe, diagonal, numbers)
                                                 : pointwise(Primitive::kLe, numbers, diagonal);
  return select(is_kept, x, like(x, 0));
}

}  // namespace kfuse
