// PyTorch's ops that work out for themselves which element to read: by bisection, or from a mask.
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"

namespace kfuse::aten {
namespace {

using enum Primitive;

// Where each value would go in its row of `sorted`. It takes PyTorch's own steps, so that a NaN or
// a row that is not sorted gives PyTorch's result too.
void bisect(Call& call, std::string_view name) {
  Builder& builder = call.builder();
  call.ignore("out_int32");
  const Operand sequence = operand(call, name);
  const Operand sought = operand(call, "self");
  const bool is_asked_right = call.flag("right", false);
  const bool goes_right = call.text("side", "left") == "right" || is_asked_right;
  const DType dtype = common_dtype(sequence, sought);
  Value sorted = to_dtype(call, sequence.value, dtype);
  if (call.has("sorter")) sorted = take_along(sorted, -1, tensor(call, "sorter"));
  const Value values = to_dtype(call, sought.value, dtype);
  const Expr length = sorted.size(-1);
  if (length != 0 && length.range().min < 1) call.refuse("the sequence may be empty");

  const Value one = builder.fill(Scalar::from_integer(DType::kI64, 1));
  Value low = broadcast_to(like(one, 0), values.shape());
  Value high = builder.index(length, values.shape());
  for (auto span = static_cast<uint64_t>(length.range().max); span != 0; span /= 2) {
    const Value middle = pointwise(kShr, low + high, one);
    // A search that has ended keeps its place, whatever it reads.
    const Value place = pointwise(kMin, middle, builder.index(length - 1));
    const Value found = sorted.rank() == 1 ? take(sorted, 0, place) : take_along(sorted, -1, place);
    const Value is_beyond = pointwise(goes_right ? kLt : kLe, values, found);
    low = select(is_beyond, low, pointwise(kMin, middle + one, high));
    high = select(is_beyond, middle, high);
  }
  give(call, low);
}

// For each true element, how many there are before it in row-major order, and else `otherwise`.
Value ranks_in_mask(Value mask, const Expr& otherwise) {
  const Value flat = cast(reshape(mask, {volume(mask.shape())}), DType::kI64);
  const Value ranks = reshape(scan(kAdd, flat, 0) - flat, mask.shape());
  return select(mask, ranks, mask.builder().index(otherwise));
}

// The source gets one more element in front, for the others to read. So one that is too short is a
// bad index.
void masked_scatter(Call& call) {
  const Shape shape = result_type(call).shape;
  const Value mask = broadcast_to(tensor(call, "mask"), shape);
  const Value source = tensor(call, "source");
  const Value padded = pad(reshape(source, {volume(source.shape())}), 0, 1, 0, like(source, 0));
  const Value ranks = ranks_in_mask(mask, -1);
  give(call, select(mask, take(padded, 0, ranks + like(ranks, 1)), tensor(call)));
}

// The elements that the mask leaves out go to one more place at the end, which is dropped.
void masked_scatter_backward(Call& call) {
  const Value gradient = tensor(call, "grad_output");
  const Value mask = broadcast_to(tensor(call, "mask"), gradient.shape());
  const Shape shape = call.sizes("sizes");
  ensure(check_shape(shape));
  const Expr count = volume(shape);
  const Value zeros = broadcast_to(like(gradient, 0), {count + 1});
  const Value packed = scatter(zeros, slices_at(zeros, 0, ranks_in_mask(mask, count)), gradient);
  give(call, reshape(slice(packed, 0, 0, count), shape));
}

}  // namespace

std::vector<DialectOp> search_ops() {
  return {
      {"searchsorted.Tensor", [](Call& call) { bisect(call, "sorted_sequence"); }},
      {"searchsorted.Scalar", [](Call& call) { bisect(call, "sorted_sequence"); }},
      {"bucketize.Tensor", [](Call& call) { bisect(call, "boundaries"); }},
      {"bucketize.Scalar", [](Call& call) { bisect(call, "boundaries"); }},
      {"masked_scatter.default", masked_scatter},
      {"masked_scatter_backward.default", masked_scatter_backward},
  };
}

}  // namespace kfuse::aten
