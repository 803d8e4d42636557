// The ops of Paddle's saved programs that rearrange, cut and join tensors.
#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/contractions.h"
#include "compiler/ops/rearrangements.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

template <Value (*kFormula)(Call&, Value)>
void rearrange(Call& call) {
  call.define(0, kFormula(call, operand(call, 0)));
}

// Shapes.

Value to_shape(Call& call, Value x) { return reshaped(x, sizes_operand(call, 1)); }
Value permuted(Call& call, Value x) { return transpose(x, call.integers("perm")); }
Value squeeze(Call& call, Value x) { return squeezed(x, integers_operand(call, 1)); }
Value unsqueeze(Call& call, Value x) { return unsqueezed(x, integers_operand(call, 1)); }

Value flatten(Call& call, Value x) {
  Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const auto rank = static_cast<int>(shape.size());
  const int first = checked_axis(call.integer("start_axis"), rank);
  const int last = checked_axis(call.integer("stop_axis"), rank);
  if (first > last) fail(invalid_argument("start_axis is after stop_axis"));
  shape[first] = volume(std::span(shape).subspan(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshape(x, shape);
}

// A size of -1 stands for x's own.
Value expand(Call& call, Value x) {
  Shape shape = sizes_operand(call, 1);
  for (int k = 1; k <= std::min<int64_t>(x.rank(), std::ssize(shape)); ++k) {
    if (shape.end()[-k] == -1) shape.end()[-k] = x.size(-k);
  }
  return broadcast_to(x, shape);
}

Value expand_as(Call& call, Value x) {
  const Shape stated = call.sizes("target_shape");
  const std::optional<Value> other = optional_operand(call, 1);
  return broadcast_to(x, other ? other->shape() : stated);
}

// The shorter of x's shape and the counts is led by ones.
Value tile(Call& call, Value x) {
  Shape counts = sizes_operand(call, 1);
  while (std::ssize(counts) < x.rank()) counts.insert(counts.begin(), 1);
  return tiled(x, counts);
}

Value flip_axes(Call& call, Value x) {
  // An axis that is named from both ends flips once.
  std::set<int> axes;
  for (const int64_t axis : call.integers("axis")) axes.insert(checked_axis(axis, x.rank()));
  for (const int axis : axes) x = flip(x, axis);
  return x;
}

// With no axes, the elements roll as one row.
Value roll_axes(Call& call, Value x) {
  const Shape shifts = sizes_operand(call, 1);
  const std::vector<int64_t> axes = call.repeatable_axes("axis");
  if (shifts.size() != std::max<size_t>(axes.size(), 1)) {
    fail(invalid_argument("shifts and axis differ in length"));
  }
  if (axes.empty()) return roll_flat(x, shifts[0]);
  for (size_t k = 0; k < axes.size(); ++k) x = roll(x, axes[k], shifts[k]);
  return x;
}

template <Triangle kKept>
Value keep_triangle(Call& call, Value x) {
  const Scalar diagonal = Scalar::from_integer(DType::kI64, call.integer("diagonal"));
  return triangle(x, kKept, call.builder().fill(diagonal));
}

// Shuffles.

template <Value (*kShuffle)(Value, int64_t)>
Value shuffled(Call& call, Value x, std::string_view factor_name) {
  const int64_t factor = call.integer(factor_name);
  if (x.rank() != 4 || factor < 1 || factor > std::numeric_limits<int16_t>::max()) {
    fail(invalid_argument("it takes 4 axes and a {} below 2^15", factor_name));
  }
  return has_channels_last(call) ? channels_to_last(kShuffle(channels_to_second(x), factor))
                                 : kShuffle(x, factor);
}

Value blocks_of_pixels(Value x, int64_t factor) {
  return channels_into_pixels(x, factor, BlockOrder::kChannelFirst);
}

Value pixel_shuffle(Call& call, Value x) {
  return shuffled<blocks_of_pixels>(call, x, "upscale_factor");
}

Value channel_shuffle(Call& call, Value x) {
  return shuffled<interleave_groups>(call, x, "groups");
}

// Cuts and joins.

// Paddle writes a bound that is left out as an end of int32's range.
Shape bounds_operand(Call& call, int position) {
  constexpr int64_t kNoBound = std::numeric_limits<int32_t>::max();
  Shape bounds = sizes_operand(call, position);
  for (Expr& bound : bounds) {
    if (bound == kNoBound) bound = 2 * kMaxElements;
    if (bound == -kNoBound || bound == -kNoBound - 1) bound = -2 * kMaxElements;
  }
  return bounds;
}

Value slice_axes(Call& call, Value x) {
  const Shape starts = bounds_operand(call, 1);
  const Shape ends = bounds_operand(call, 2);
  const std::vector<int64_t> strides = integers_operand(call, 3);
  return sliced(call, x, starts, ends, strides);
}

std::vector<Value> joined_tensors(Call& call) {
  std::vector<Value> parts = list_operand(call, 0);
  if (parts.empty()) fail(invalid_argument("operand 0 is missing"));
  return parts;
}

void concatenate(Call& call) {
  const std::vector<Value> parts = joined_tensors(call);
  call.define(0, concat(parts, integer_operand(call, 1)));
}

void stack(Call& call) {
  const std::array axis = {call.integer("axis")};
  std::vector<Value> parts = joined_tensors(call);
  for (Value& part : parts) part = unsqueezed(part, axis);
  call.define(0, concat(parts, axis[0]));
}

// Defines a result for each length, of which one may be -1, for the rest.
void give_sections(Call& call, Value x, int64_t axis, Shape lengths, bool drops_axis) {
  const auto total = [&] { return std::accumulate(lengths.begin(), lengths.end(), Expr(0)); };
  if (const auto rest = std::ranges::find(lengths, Expr(-1)); rest != lengths.end()) {
    *rest = x.size(axis) - total() - 1;
  }
  if (std::ssize(lengths) != call.output_count()) {
    fail(
        invalid_argument("it has {} sections and {} results", lengths.size(), call.output_count()));
  }
  require_equal(total(), x.size(axis), [] { return "the sections must cover the axis"; });
  Expr start = 0;
  for (int k = 0; k < call.output_count(); ++k) {
    const Value section = slice(x, axis, start, lengths[k]);
    call.define(k, drops_axis ? squeezed(section, std::array{axis}) : section);
    start += lengths[k];
  }
}

void split(Call& call) {
  const Value x = operand(call, 0);
  const Shape lengths = sizes_operand(call, 1);
  give_sections(call, x, integer_operand(call, 2), lengths, false);
}

void split_evenly(Call& call) {
  const Value x = operand(call, 0);
  const int64_t axis = integer_operand(call, 1);
  const Expr length = floor_div(x.size(axis), std::max<int64_t>(call.integer("num"), 1));
  give_sections(call, x, axis, Shape(call.output_count(), length), false);
}

void unstack(Call& call) {
  call.ignore("num");
  give_sections(call, operand(call, 0), call.integer("axis"), Shape(call.output_count(), 1), true);
}

}  // namespace

std::vector<DialectOp> view_ops() {
  return {
      {"channel_shuffle", rearrange<channel_shuffle>},
      {"expand", rearrange<expand>},
      {"expand_as", rearrange<expand_as>},
      {"flatten", rearrange<flatten>},
      {"flip", rearrange<flip_axes>},
      {"pixel_shuffle", rearrange<pixel_shuffle>},
      {"reshape", rearrange<to_shape>},
      {"roll", rearrange<roll_axes>},
      {"squeeze", rearrange<squeeze>},
      {"tile", rearrange<tile>},
      {"transpose", rearrange<permuted>},
      {"tril", rearrange<keep_triangle<Triangle::kLower>>},
      {"triu", rearrange<keep_triangle<Triangle::kUpper>>},
      {"unsqueeze", rearrange<unsqueeze>},

      {"concat", concatenate},
      {"slice", rearrange<slice_axes>},
      {"split", split},
      {"split_with_num", split_evenly},
      {"stack", stack},
      {"strided_slice", rearrange<slice_axes>},
      {"unbind", unstack},
      {"unstack", unstack},
  };
}

}  // namespace kfuse::pd::pir
