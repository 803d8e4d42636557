// The gathers and pads of Paddle's saved programs.
#include <algorithm>

#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/edge_pads.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

// Gathers.

void embedding(Call& call) {
  call.ignore("sparse");  // It describes the gradient.
  const Value ids = operand(call, 0);
  const Value rows = take(operand(call, 1), 0, ids);
  const int64_t padding = call.integer("padding_idx");
  if (padding == -1) return call.define(0, rows);
  const Value is_padding =
      pointwise(Primitive::kEq, cast(ids, DType::kI64), call.builder().index(padding));
  call.define(0, select(with_trailing_axes(is_padding, 1), like(rows, 0), rows));
}

// The rows of an identity matrix, so that a class out of range is an error, as in Paddle.
void one_hot(Call& call) {
  const int64_t classes = integer_operand(call, 1);
  const Shape square = {classes, classes};
  ensure(check_shape(square));
  const Coordinates at = axis_variables(square);
  const Value offset = call.builder().index(at[0] - at[1], square);
  const Value identity = cast(pointwise(Primitive::kEq, offset, like(offset, 0)), DType::kF32);
  call.define(0, take(identity, 0, operand(call, 0)));
}

// Its indices are a scalar, a row or a column.
void give_slices(Call& call, int64_t axis) {
  const Value x = operand(call, 0);
  Value indices = operand(call, 1);
  if (indices.rank() > 1) indices = reshape(indices, {indices.size(0)});
  call.define(0, take(x, axis, count_from_end(indices, x.size(axis))));
}

void gather_slices(Call& call) { give_slices(call, integer_operand(call, 2)); }
void index_select(Call& call) { give_slices(call, call.integer("axis")); }

void take_along_axis(Call& call) {
  const Value x = operand(call, 0);
  const int64_t axis = call.integer("axis");
  call.define(0, take_along(x, axis, count_from_end(operand(call, 1), x.size(axis))));
}

void gather_nd(Call& call) {
  const Value x = operand(call, 0);
  call.define(0, gather(x, select_by_coordinates(x, operand(call, 1), 0)));
}

// Pads.

// A pad has two margins for each of `axis_count` axes.
void check_margins(Call& call, const Shape& margins, int axis_count) {
  if (std::ssize(margins) != int64_t{2} * axis_count) {
    fail(invalid_argument("it must have {} paddings", 2 * axis_count));
  }
  for (const Expr& margin : margins) {
    if (!provably_nonnegative(margin)) call.refuse("its padding may be negative");
    ensure(check_shape({margin}));
  }
}

void pad_with_value(Call& call) {
  Value x = operand(call, 0);
  const Shape margins = call.sizes("paddings");
  const Value filler = scalar_operand(call, 1, x.dtype());
  check_margins(call, margins, x.rank());
  for (size_t k = 0; k < margins.size(); k += 2) {
    x = pad(x, static_cast<int64_t>(k / 2), margins[k], margins[k + 1], filler);
  }
  call.define(0, x);
}

// The mode of a pad, unless it is by a constant.
std::optional<EdgeMode> edge_mode(Call& call) {
  const std::string mode = call.text("mode");
  if (mode == "replicate") return EdgeMode::kReplicate;
  if (mode == "circular") return EdgeMode::kWrap;
  if (mode == "reflect") return EdgeMode::kReflect;
  if (mode != "constant") call.refuse(fmt::format("the mode {} is unknown", quote(mode)));
  return std::nullopt;
}

// Its paddings start with the last axis of space.
void pad_space(Call& call) {
  Value x = operand(call, 0);
  const Shape margins = sizes_operand(call, 1);
  const Value filler = like(x, call.real("pad_value"));
  const std::optional<EdgeMode> mode = edge_mode(call);
  const int last = has_channels_last(call) ? 3 : 4;
  if (x.rank() != 5) fail(invalid_argument("x must have 5 axes"));
  check_margins(call, margins, 3);
  for (int k = 0; k < std::ssize(margins); k += 2) {
    if (margins[k] == 0 && margins[k + 1] == 0) continue;
    const int axis = last - k / 2;
    x = mode ? pad_with_elements(x, axis, margins[k], margins[k + 1], *mode)
             : pad(x, axis, margins[k], margins[k + 1], filler);
  }
  call.define(0, x);
}

}  // namespace

std::vector<DialectOp> indexing_ops() {
  return {
      {"embedding", embedding}, {"gather", gather_slices},
      {"gather_nd", gather_nd}, {"index_select", index_select},
      {"one_hot", one_hot},     {"pad", pad_with_value},
      {"pad3d", pad_space},     {"take_along_axis", take_along_axis},
  };
}

}  // namespace kfuse::pd::pir
