// PyTorch's ops that make a tensor from numbers and from pieces of others.
#include <limits>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/dialects/aten/views.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

// The declared result gives the shape, whichever argument it came from.
void give_everywhere(Call& call, Value scalar) {
  ignore_tensor_options(call);
  for (const char* name : {"self", "size", "stride", "physical_layout"}) call.ignore(name);
  give(call, broadcast_to(scalar, result_type(call).shape));
}

template <int kNumber>
void all_equal_to(Call& call) {
  give_everywhere(call, call.builder().fill(Scalar::from_integer(DType::kI64, kNumber)));
}

// Holds what PyTorch puts there when it is asked to be deterministic.
void uninitialised(Call& call) {
  const DType dtype = result_type(call).dtype;
  const Scalar nan = Scalar::from_real(dtype, std::numeric_limits<double>::quiet_NaN());
  give_everywhere(call, call.builder().fill(is_float(dtype) ? nan : Scalar::highest(dtype)));
}

void fill_from(Call& call, std::string_view name) {
  give_everywhere(call, checked_operand(call, name, result_type(call).dtype));
}

void full(Call& call) { fill_from(call, "fill_value"); }
void fill(Call& call) { fill_from(call, "value"); }
void scalar_tensor(Call& call) { fill_from(call, "s"); }

void cat(Call& call) {
  const Type type = result_type(call);
  const int64_t axis = call.integer("dim", 0);
  std::vector<Value> parts;
  for (const Value part : tensors(call, "tensors")) {
    // A tensor of shape [0] may be joined to one of any shape.
    if (part.shape() != Shape{0}) parts.push_back(to_dtype(call, part, type.dtype));
  }
  give(call, parts.empty() ? call.builder().fill(Scalar(), {0}) : concat(parts, axis));
}

void constant_pad(Call& call) {
  Value x = tensor(call);
  const Value border = call.has("value") ? checked_operand(call, "value", x.dtype()) : like(x, 0);
  const Shape amounts = call.sizes("pad");
  if (amounts.size() % 2 != 0) fail(invalid_argument("a pad comes in pairs"));
  for (int64_t k = 0; k < std::ssize(amounts); k += 2) {
    const int64_t axis = -1 - k / 2;
    if ((x.size(axis) + min(amounts[k], 0) + min(amounts[k + 1], 0)).range().min < 0) {
      call.refuse("it may cut off more than there is");
    }
    x = pad_or_cut(x, axis, amounts[k], amounts[k + 1], border);
  }
  give(call, x);
}

// x, with `source` in place of every `step`th element from `first`.
Value overwrite(Value x, int axis, const Expr& first, int64_t step, Value source) {
  if (source.size(axis) == 0) return x;
  const Expr span = (source.size(axis) - 1) * step + 1;
  Value middle = source;
  if (step > 1) {
    const Value old = slice(x, axis, first, span);
    IndexMap map = axis_variables(old.shape());
    const Value is_skipped =
        cast(x.builder().index(mod(map[axis], step), old.shape()), DType::kBool);
    map[axis] = floor_div(map[axis], step);
    middle = select(is_skipped, old, view(middle, old.shape(), map));
  }
  const Value head = slice(x, axis, 0, first);
  const Value tail = slice(x, axis, first + span, x.size(axis) - first - span);
  return concat(std::array{head, middle, tail}, axis);
}

// As overwrite(), where only a guard of TorchDynamo's says that `source` fits. So the run checks.
Value overwrite_checked(Value x, int axis, const Expr& first, int64_t step, Value source) {
  Shape shape = x.shape();
  Shape line(shape.size(), 1);
  shape[axis] = line[axis] = source.size(axis);
  const IndexMap map = axis_variables(shape);
  const Value positions = x.builder().index(first + map[axis] * step, line);
  return scatter(x, {shape, map, {{axis, positions}}}, source);
}

void slice_scatter(Call& call) {
  const Value x = tensor(call);
  const int axis = axis_of(call, x);
  const Expr start = call.size("start", 0);
  const int64_t step = call.integer("step", 1);
  if (step < 1 || step > kMaxElements) call.refuse("the step is out of range");
  const Value part = slice_clamped(x, axis, start, call.size("end", kMaxElements), step);
  const Value given = to_dtype(call, tensor(call, "src"), x.dtype());
  const bool is_in_place = may_be_updated_in_place(x);
  if (is_in_place && start.range().min >= 0 && given.rank() == x.rank() &&
      !part.size(axis).constant() && part.size(axis) != given.size(axis)) {
    return give(call, overwrite_checked(x, axis, start, step, given));
  }
  const Value source = broadcast_to(given, part.shape());
  if (is_in_place) return give(call, replace_part(x, part, source));
  const Expr first = slice_clamped(x, axis, 0, start, 1).size(axis);
  give(call, overwrite(x, axis, first, step, source));
}

void select_scatter(Call& call) {
  const Value x = tensor(call);
  const int axis = checked_axis(call.integer("dim"), x.rank());
  const Expr position = selected_position(call, x, axis);
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  const Value source = broadcast_to(to_dtype(call, tensor(call, "src"), x.dtype()), shape);
  if (may_be_updated_in_place(x)) {
    if (position.range().min >= 0 && !provably_nonnegative(x.size(axis) - 1 - position)) {
      return give(call, overwrite_checked(x, axis, position, 1, with_unit_axis(source, axis)));
    }
    const Value part = reshape(slice(x, axis, position, 1), shape);
    return give(call, replace_part(x, part, source));
  }
  give(call, overwrite(x, axis, position, 1, with_unit_axis(source, axis)));
}

}  // namespace

std::vector<DialectOp> assembly_ops() {
  return {
      {"empty.memory_format", uninitialised},
      {"empty_like.default", uninitialised},
      {"empty_permuted.default", uninitialised},
      {"empty_strided.default", uninitialised},
      {"new_empty.default", uninitialised},
      {"new_empty_strided.default", uninitialised},
      {"zero.default", all_equal_to<0>},
      {"zeros.default", all_equal_to<0>},
      {"zeros_like.default", all_equal_to<0>},
      {"new_zeros.default", all_equal_to<0>},
      {"ones.default", all_equal_to<1>},
      {"ones_like.default", all_equal_to<1>},
      {"new_ones.default", all_equal_to<1>},
      {"full.default", full},
      {"full_like.default", full},
      {"new_full.default", full},
      {"fill.Scalar", fill},
      {"fill.Tensor", fill},
      {"scalar_tensor.default", scalar_tensor},
      {"cat.default", cat},
      {"constant_pad_nd.default", constant_pad},
      {"slice_scatter.default", slice_scatter},
      {"select_scatter.default", select_scatter},
  };
}

}  // namespace kfuse::aten
