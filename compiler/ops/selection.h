// The elements of a tensor that tensors of indices select, to read them or to write them.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/builder.h"

namespace kfuse {

// As the arguments of gather(). Each coordinate of `map` that no subscript replaces is a variable
// of its own, and no index is negative.
struct Selection {
  Shape shape;
  IndexMap map;
  std::vector<Subscript> subscripts;
};

// As count_from_end(), for an axis of x. A constant that is out of range is an error at once.
Value indices_into(Value x, int64_t axis, Value indices);

// The last axis of the indices holds coordinates, for the axes of x that follow the batch's. They
// may count from the end.
Selection select_by_coordinates(Value x, Value indices, int batch_axes);
// As NumPy's take: the axes of `indices` stand in place of `axis`.
Selection slices_at(Value x, int64_t axis, Value indices);
// The selection has the shape of `indices`, whose other axes are no longer than x's.
Selection elements_along(Value x, int64_t axis, Value indices);

Value gather(Value x, const Selection& selection);

// x, with `updates` in place of the selected elements. They are broadcast to the selection's shape.
// Of those that meet in one element, the last in row-major order stays.
Value scatter(Value x, const Selection& selection, Value updates);
// x, with all of them combined into the selected elements, by kAdd, kMul, kMin or kMax.
Value scatter(Primitive combiner, Value x, const Selection& selection, Value updates);

// Whether x is an input that an output aliases, or what replacing elements has made of one, or a
// view of those. Its updates are then written as scatters, whose work is that of the updates alone
// once they are in place. Other tensors' are written as choices between old and new, which fuse
// with readers.
bool may_be_updated_in_place(Value x);
// For such an x: x, with `source` in place of `part`. That is x or a view of it, made by slices and
// reshapes, and `source` has its type.
Value replace_part(Value x, Value part, Value source);

inline Value take(Value x, int64_t axis, Value indices) {
  return gather(x, slices_at(x, axis, indices));
}

inline Value take_along(Value x, int64_t axis, Value indices) {
  return gather(x, elements_along(x, axis, indices));
}

}  // namespace kfuse
