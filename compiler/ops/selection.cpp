#include "compiler/ops/selection.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/saturating.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Atomics have 32 or 64 bits.
DType atomic_dtype(DType dtype) {
  if (bytes_of(dtype) >= 4) return dtype;
  return is_float(dtype) ? DType::kF32 : DType::kI32;
}

Value fit_updates(Value x, const Selection& selection, Value updates) {
  if (updates.dtype() != x.dtype()) {
    fail(invalid_argument("the updates are {}, and the tensor is {}", name_of(updates.dtype()),
                          name_of(x.dtype())));
  }
  return broadcast_to(updates, selection.shape);
}

// Whether some indices differ along an axis of the selection.
bool indices_vary(const Selection& selection, int axis) {
  return std::ranges::any_of(selection.subscripts, [&](const Subscript& subscript) {
    const int from_end = axis - static_cast<int>(selection.shape.size());
    return subscript.indices.rank() >= -from_end && subscript.indices.size(from_end) != 1;
  });
}

// Splits a selection's axes into those that the tensor's follow, and those along which updates may
// meet. An update's *turn* is its position among the latter, counted from 1.
class Turns {
 public:
  Turns(Value x, const Selection& selection)
      : x_(x), selection_(selection), distinct_(selection), table_shape_(x.shape()) {
    uint64_t followed = 0;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(selection.subscripts, axis, &Subscript::axis) != 0) continue;
      const uint64_t variable = selection.map[axis].variables();
      kept_.push_back(
          {axis, variable == 0 ? std::nullopt : std::optional(std::countr_zero(variable))});
      followed |= variable;
    }
    for (int axis = 0; axis < std::ssize(selection.shape); ++axis) {
      meeting_.push_back(has_variable(followed, axis) ? 1 : selection.shape[axis]);
    }
    for (const auto& [axis, follows] : kept_) {
      if (!follows || selection.shape[*follows] != x.size(axis) ||
          indices_vary(selection, *follows))
        continue;
      table_shape_[axis] = distinct_.shape[*follows] = 1;
      distinct_.map[axis] = 0;
    }
  }

  // For each element of the tensor, the last turn that selects it, or 0. It has size 1 along the
  // axes that are selected whole, so that replacing rows takes one atomic a row.
  Value last() const {
    const Value turns = numbered(meeting_);
    return scatter(Primitive::kMax, broadcast_to(like(turns, 0), table_shape_), distinct_, turns);
  }

  // For each update, the one that stays in its element, so that they may be stored in any order.
  Value settle(Value updates) const {
    if (volume(meeting_) == 1 || are_evenly_spaced()) return updates;
    // Few updates are compared with each other, which takes no work that grows with the tensor.
    const int64_t pairs =
        saturating_mul(volume(distinct_.shape).range().max, volume(meeting_).range().max);
    const Value turns =
        pairs <= estimate(volume(table_shape_)) ? last_by_comparing() : gather(last(), distinct_);
    const Value choices = by_turn(updates);
    IndexMap map = axis_variables(choices.shape());
    return gather(choices, selection_.shape, map,
                  std::array{Subscript{choices.rank() - 1, turns - like(turns, 1)}});
  }

  // For each element of the tensor, its update of that turn.
  Value pick(Value updates, Value turns) const {
    Shape shape;
    for (const Kept& kept : kept_)
      shape.push_back(kept.follows ? selection_.shape[*kept.follows] : 1);
    shape.push_back(volume(meeting_));
    const Coordinates variables = axis_variables(shape);
    IndexMap from = unflatten(variables.back(), meeting_);
    for (size_t k = 0; k < kept_.size(); ++k) {
      if (kept_[k].follows) from[*kept_[k].follows] = variables[k];
    }
    // Where there is no update, the padding is picked, and nothing is read.
    const Value nothing = like(updates, 0);
    Value padded = pad(view(updates, shape, from), -1, 1, 0, nothing);
    const Coordinates at = axis_variables(x_.shape());
    IndexMap map(shape.size());
    for (int k = 0; k < std::ssize(kept_); ++k) {
      padded = pad(padded, k, 0, x_.size(kept_[k].axis) - shape[k], nothing);
      map[k] = at[kept_[k].axis];
    }
    return gather(padded, {x_.shape(), map, {{static_cast<int>(kept_.size()), turns}}});
  }

 private:
  // An axis of the tensor with no subscript, and the selection's axis for it, unless that has
  // size 1.
  struct Kept {
    int axis;
    std::optional<int> follows;
  };

  // Whether a subscript is known to move by the same step, which is not 0, with each turn.
  bool are_evenly_spaced() const {
    const auto rank = static_cast<int>(meeting_.size());
    if (std::ranges::count(meeting_, Expr(1)) != rank - 1) return false;
    const auto axis = std::ranges::find(meeting_, volume(meeting_)) - meeting_.begin();
    return std::ranges::any_of(selection_.subscripts, [&](const Subscript& subscript) {
      const auto* index = x_.builder()[subscript.indices.id()].as<op::Index>();
      if (index == nullptr || subscript.indices.rank() != rank) return false;
      const std::optional<AffineOffset> affine = as_affine(index->value, rank);
      return affine && affine->strides[axis].constant().value_or(0) != 0;
    });
  }

  // The turns, laid out in a shape of their volume.
  Value numbered(const Shape& shape) const {
    const DType dtype = volume(shape).range().max <= INT32_MAX ? DType::kI32 : DType::kI64;
    const Expr position = offset_of(axis_variables(shape), row_major_strides(shape));
    return cast(x_.builder().index(position + 1, shape), dtype);
  }

  // A tensor over the selection, with size 1 where updates meet, and a last axis for their turns.
  Value by_turn(Value x) const {
    Shape shape = x.shape();
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (meeting_[axis] != 1) shape[axis] = 1;
    }
    shape.push_back(volume(meeting_));
    const Coordinates at = axis_variables(shape);
    IndexMap map = unflatten(at.back(), meeting_);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (meeting_[axis] == 1) map[axis] = at[axis];
    }
    return view(x, shape, map);
  }

  // gather(last(), distinct_), without the table.
  Value last_by_comparing() const {
    Value turns = numbered({volume(meeting_)});
    for (const Subscript& subscript : selection_.subscripts) {
      const Value indices = broadcast_to(subscript.indices, distinct_.shape);
      const Value meets =
          pointwise(Primitive::kEq, with_trailing_axes(indices, 1), by_turn(indices));
      turns = select(meets, turns, like(turns, 0));
    }
    return reduce(Primitive::kMax, turns, std::array{int64_t{-1}}, false);
  }

  Value x_;
  const Selection& selection_;
  // The selection and the tensor's shape, with size 1 for the axes that are selected whole.
  Selection distinct_;
  Shape table_shape_;
  std::vector<Kept> kept_;
  Shape meeting_;  // The selection's shape, with size 1 for the axes that are followed.
};

Value add_scatter(Primitive combiner, Value x, const Selection& selection, Value updates) {
  Subscripted at = subscripted(x, selection.shape, selection.map, selection.subscripts);
  at.operands.insert(at.operands.begin(), {x.id(), updates.id()});
  return x.builder().add({op::Scatter{combiner, std::move(at.map), std::move(at.bounds)},
                          {x.dtype(), x.shape()},
                          std::move(at.operands)});
}

// Longer chains of views are not followed, so that conversion stays linear.
constexpr int kMaxViewsFollowed = 2 * kMaxRank;

// Where the elements of `part` lie in `whole`, if it is a view of that.
std::optional<IndexMap> map_into(const Graph& graph, NodeId whole, NodeId part) {
  IndexMap map = axis_variables(graph[part].type.shape);
  for (int depth = 0; part != whole; ++depth) {
    const auto* view = graph[part].as<op::View>();
    if (view == nullptr || depth == kMaxViewsFollowed) return std::nullopt;
    map = compose(view->map, map);
    part = graph[part].operands[0];
  }
  return map;
}

}  // namespace

Value indices_into(Value x, int64_t axis, Value indices) {
  const Expr size = x.size(axis);
  const std::optional<Tensor> known = known_value(indices);
  const int64_t most = size.range().max;
  for (int64_t k = 0; known && is_signed_integer(known->dtype) && k < known->element_count(); ++k) {
    if (const int64_t index = known->at(k).integer(); index < -most || index >= most) {
      fail(invalid_argument("index {} is out of range for an axis of size {}", index,
                            to_string(size)));
    }
  }
  return count_from_end(indices, size);
}

Selection select_by_coordinates(Value x, Value indices, int batch_axes) {
  const std::optional<int64_t> count = indices.size(-1).constant();
  if (!count) fail(unimplemented("the number of coordinates depends on a symbol"));
  const int64_t depth = *count;
  if (batch_axes >= indices.rank() || batch_axes + depth > x.rank()) {
    fail(invalid_argument("indices of shape {} do not fit shape {}", to_string(indices.shape()),
                          to_string(x.shape())));
  }
  for (int axis = 0; axis < batch_axes; ++axis) {
    require_equal(x.size(axis), indices.size(axis), [] { return "the batches differ"; });
  }

  Shape picks = indices.shape();
  picks.pop_back();
  Shape shape = picks;
  IndexMap map = axis_variables(picks);
  map.resize(batch_axes + depth);
  for (auto axis = static_cast<int>(map.size()); axis < x.rank(); ++axis) {
    const auto kept = static_cast<int>(shape.size());
    map.push_back(Expr::variable(kept, shape.emplace_back(x.size(axis))));
  }
  ensure(check_shape(shape));
  std::vector<Subscript> subscripts;
  for (int k = 0; k < depth; ++k) {
    const Value coordinate = reshape(slice(indices, -1, k, 1), picks);
    subscripts.push_back(
        {batch_axes + k, with_trailing_axes(indices_into(x, batch_axes + k, coordinate),
                                            static_cast<int>(shape.size() - picks.size()))});
  }
  return {shape, map, subscripts};
}

Selection slices_at(Value x, int64_t axis, Value indices) {
  const int along = checked_axis(axis, x.rank());
  const Shape picks = indices.shape();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + along), picks.begin(), picks.end());
  IndexMap map = axis_variables(shape);
  map.insert(map.erase(map.begin() + along, map.begin() + along + indices.rank()), 0);
  return {shape, map, {{along, with_trailing_axes(indices, x.rank() - 1 - along)}}};
}

Selection elements_along(Value x, int64_t axis, Value indices) {
  const int along = checked_axis(axis, x.rank());
  const auto misfit = [&] {
    return fmt::format("indices of shape {} do not fit shape {}", to_string(indices.shape()),
                       to_string(x.shape()));
  };
  if (indices.rank() != x.rank()) fail(invalid_argument("{}", misfit()));
  for (int k = 0; k < x.rank(); ++k) {
    if (k != along && !provably_nonnegative(x.size(k) - indices.size(k))) {
      require_equal(indices.size(k), x.size(k), misfit);
    }
  }
  return {indices.shape(), axis_variables(indices.shape()), {{along, indices}}};
}

Value gather(Value x, const Selection& selection) {
  return gather(x, selection.shape, selection.map, selection.subscripts);
}

// Plain stores would leave it to chance which update stays. So either the updates are first made to
// agree, or their turns are scattered and the elements then gather their updates.
Value scatter(Value x, const Selection& selection, Value updates) {
  updates = fit_updates(x, selection, updates);
  if (volume(selection.shape) == 0) return x;
  const Turns turns(x, selection);
  if (may_be_updated_in_place(x)) {
    return add_scatter(Primitive::kReplace, x, selection, turns.settle(updates));
  }
  const Value last = turns.last();
  return select(pointwise(Primitive::kEq, last, like(last, 0)), x, turns.pick(updates, last));
}

Value scatter(Primitive combiner, Value x, const Selection& selection, Value updates) {
  updates = fit_updates(x, selection, updates);
  if (volume(selection.shape) == 0) return x;
  if (x.dtype() == DType::kBool && combiner == Primitive::kAdd) combiner = Primitive::kMax;
  const DType dtype = atomic_dtype(x.dtype());
  const Value start = cast(x, dtype);
  return cast(add_scatter(combiner, start, selection, cast(updates, dtype)), x.dtype());
}

bool may_be_updated_in_place(Value x) {
  const Graph& graph = x.builder().graph();
  const Node* node = &graph[x.id()];
  for (int depth = 0; depth < kMaxViewsFollowed && node->is<op::View>(); ++depth) {
    node = &graph[node->operands[0]];
  }
  return node->replaces() || (node->is<op::Input>() && node->as<op::Input>()->aliased_output);
}

Value replace_part(Value x, Value part, Value source) {
  Builder& builder = x.builder();
  if (volume(part.shape()) == 0) return x;
  if (part.id() == x.id()) return source;
  const std::optional<IndexMap> map = map_into(builder.graph(), x.id(), part.id());
  if (!map) fail(internal_error("the part to replace is not a view of the tensor"));
  Node node = builder[source.id()];
  // Updating a part and putting it back is updating the whole.
  if (node.replaces() && map_into(builder.graph(), x.id(), node.operands[0]) == map) {
    IndexMap& inner = std::get<op::Scatter>(node.op).map;
    inner = compose(*map, inner);
    node.type.shape = x.shape();
    node.operands[0] = x.id();
    return builder.add(std::move(node));
  }
  return add_scatter(Primitive::kReplace, x, {part.shape(), *map}, source);
}

}  // namespace kfuse
