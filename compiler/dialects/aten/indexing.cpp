// PyTorch's ops that read or write a tensor where another one says.
#include <algorithm>

#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/dialects/aten/views.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/selection.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

// These ops treat a scalar as a vector of one element.
Value at_least_vector(Value x) { return x.rank() == 0 ? with_unit_axis(x, 0) : x; }

void give_reshaped(Call& call, Value x) { give(call, reshape(x, result_type(call).shape)); }

void embedding(Call& call) {
  // They concern only the gradient.
  for (const char* name : {"padding_idx", "scale_grad_by_freq", "sparse"}) call.ignore(name);
  const Value table = tensor(call, "weight");
  give(call, take(table, 0, tensor(call, "indices")));
}

void index_select(Call& call) {
  const Value x = at_least_vector(tensor(call));
  const int axis = axis_of(call, x);
  give_reshaped(call, take(x, axis, tensor(call, "index")));
}

void gather_along_axis(Call& call) {
  call.ignore("sparse_grad");
  const Value x = at_least_vector(tensor(call));
  const int axis = axis_of(call, x);
  const Value indices = at_least_vector(tensor(call, "index"));
  // With no indices, any shape and dtype will do.
  const bool is_empty = volume(indices.shape()) == 0;
  give_reshaped(call, is_empty ? indices : take_along(x, axis, indices));
}

void take_flat(Call& call) {
  const Value x = reshape(tensor(call), {-1});
  give(call, take(x, 0, count_from_end(tensor(call, "index"), x.size(0))));
}

// An item of the list "indices" is none for an axis that is taken whole.
std::vector<Subscript> listed_subscripts(Call& call, Value x) {
  const auto* list = call.attribute("indices").as<Attribute::List>();
  std::vector<Subscript> subscripts;
  for (int axis = 0; list != nullptr && axis < std::ssize(*list); ++axis) {
    const Attribute& item = (*list)[axis];
    if (const std::optional<Value> indices = call.tensor(item)) {
      if (!is_signed_integer(indices->dtype())) call.refuse("it selects by a mask");
      subscripts.push_back({axis, count_from_end(*indices, x.size(axis))});
    } else if (item.as<Attribute::None>() == nullptr) {
      fail(invalid_argument("index {} is neither a tensor nor none", axis));
    }
  }
  if (subscripts.empty()) fail(invalid_argument("it has no tensor of indices"));
  return subscripts;
}

// NumPy's rule: the indices' axes replace the indexed ones if those are adjacent, and else lead.
Selection select_by_tensors(Call& call, Value x) {
  std::vector<Subscript> subscripts = listed_subscripts(call, x);
  Shape picks;
  for (const Subscript& subscript : subscripts) {
    picks = broadcast_shapes(picks, subscript.indices.shape());
  }
  const int first = subscripts.front().axis;
  const bool are_adjacent = subscripts.back().axis - first + 1 == std::ssize(subscripts);
  const int leading = are_adjacent ? first : 0;

  Shape shape = x.shape();
  shape.resize(leading);
  IndexMap map = axis_variables(shape);
  map.resize(x.rank());
  shape.insert(shape.end(), picks.begin(), picks.end());
  for (int axis = leading; axis < x.rank(); ++axis) {
    if (std::ranges::count(subscripts, axis, &Subscript::axis) != 0) continue;
    const auto kept = static_cast<int>(shape.size());
    map[axis] = Expr::variable(kept, shape.emplace_back(x.size(axis)));
  }
  const int trailing = static_cast<int>(shape.size() - picks.size()) - leading;
  for (Subscript& subscript : subscripts) {
    subscript.indices = with_trailing_axes(subscript.indices, trailing);
  }
  return {shape, map, subscripts};
}

void index_by_tensors(Call& call) {
  const Value x = tensor(call);
  give(call, gather(x, select_by_tensors(call, x)));
}

// Without the leading axes of size 1 that PyTorch lets assigned values have.
Value assigned_values(Value values, int64_t rank) {
  while (values.rank() > rank && values.size(0) == 1) {
    const Shape shape = values.shape();
    values = reshape(values, {shape.begin() + 1, shape.end()});
  }
  return values;
}

Value put_or_accumulate(Call& call, Value x, const Selection& selection, Value values) {
  return call.flag("accumulate", false) ? scatter(Primitive::kAdd, x, selection, values)
                                        : scatter(x, selection, values);
}

// The mask in the list "indices" and the first axis that it covers, if there is no other tensor.
std::optional<Subscript> lone_mask(Call& call) {
  const auto* list = call.attribute("indices").as<Attribute::List>();
  std::vector<Subscript> found;
  for (int axis = 0; list != nullptr && axis < std::ssize(*list); ++axis) {
    if (const std::optional<Value> item = call.tensor((*list)[axis]))
      found.push_back({axis, *item});
  }
  const bool is_mask = found.size() == 1 && found[0].indices.dtype() == DType::kBool;
  return is_mask ? std::optional(found[0]) : std::nullopt;
}

// How many elements a mask selects depends on data, so all of them must get the same values.
void put_by_mask(Call& call, Value x, const Subscript& mask) {
  const int trailing = x.rank() - mask.axis - mask.indices.rank();
  Value values = assigned_values(tensor(call, "values"), std::max(trailing, 0));
  if (values.rank() > trailing) call.refuse("it takes a value for each element of a mask");
  for (int k = 0; k < mask.indices.rank(); ++k) {
    require_equal(mask.indices.size(k), x.size(mask.axis + k),
                  [] { return "the mask does not fit the tensor"; });
  }
  if (call.flag("accumulate", false)) {
    values = pointwise(primitive_for(Primitive::kAdd, x.dtype()), x, values);
  }
  give(call, select(with_trailing_axes(mask.indices, trailing), values, x));
}

void index_put(Call& call) {
  const Value x = tensor(call);
  if (const std::optional<Subscript> mask = lone_mask(call)) return put_by_mask(call, x, *mask);
  const Selection selection = select_by_tensors(call, x);
  const Value values = assigned_values(tensor(call, "values"), std::ssize(selection.shape));
  give(call, put_or_accumulate(call, x, selection, values));
}

void put_flat(Call& call) {
  const auto flat = [&](std::string_view name) { return reshape(tensor(call, name), {-1}); };
  const Value x = flat("self");
  const Selection selection = slices_at(x, 0, count_from_end(flat("index"), x.size(0)));
  give_reshaped(call, put_or_accumulate(call, x, selection, flat("source")));
}

Selection select_slices(Call& call, Value x, Value indices) {
  return slices_at(x, axis_of(call, x), at_least_vector(indices));
}

void index_add(Call& call) {
  const Value x = widen(at_least_vector(tensor(call)));
  const Selection selection = select_slices(call, x, tensor(call, "index"));
  Value terms = widen(tensor(call, "source"));
  if (call.has("alpha")) {
    terms = pointwise(primitive_for(Primitive::kMul, x.dtype()), terms,
                      checked_operand(call, "alpha", x.dtype()));
  }
  give_reshaped(call, scatter(Primitive::kAdd, x, selection, terms));
}

void index_fill(Call& call) {
  const Value x = at_least_vector(tensor(call));
  const Value indices = count_from_end(tensor(call, "index"), x.size(axis_of(call, x)));
  give_reshaped(
      call, scatter(x, select_slices(call, x, indices), checked_operand(call, "value", x.dtype())));
}

// How an op brings its updates into the selected elements of x.
using Merge = Value (*)(Call& call, Value x, const Selection& selection, Value updates);

Value merge_by_sum(Call&, Value x, const Selection& selection, Value updates) {
  return scatter(Primitive::kAdd, x, selection, updates);
}

// The mean of integers is rounded down.
Value scatter_mean(Value x, const Selection& selection, Value updates, bool includes_self) {
  Builder& builder = x.builder();
  const Value one = builder.fill(Scalar::from_integer(DType::kI64, 1));
  const Value hits =
      scatter(Primitive::kAdd, broadcast_to(like(one, 0), x.shape()), selection, one);
  const Value own = includes_self ? x : select(cast(hits, DType::kBool), like(x, 0), x);
  const Value sums = scatter(Primitive::kAdd, widen(own), selection, widen(updates));
  const Value counts = includes_self ? hits + one : pointwise(Primitive::kMax, hits, one);
  return is_float(x.dtype()) ? sums / cast(counts, sums.dtype())
                             : pointwise(Primitive::kFloorDiv, cast(sums, DType::kI64), counts);
}

// The updates combine as the attribute "reduce" says. Without one, they replace the elements.
Value merge_as_asked(Call& call, Value x, const Selection& selection, Value updates) {
  if (!call.has("reduce")) return scatter(x, selection, updates);
  const std::string name = call.text("reduce");
  const bool includes_self = call.flag("include_self", true);
  if (name == "mean") return scatter_mean(x, selection, updates, includes_self);
  for (const auto& [known, combiner] :
       {std::pair("sum", Primitive::kAdd), std::pair("add", Primitive::kAdd),
        std::pair("prod", Primitive::kMul), std::pair("multiply", Primitive::kMul),
        std::pair("amin", Primitive::kMin), std::pair("amax", Primitive::kMax)}) {
    if (name != known) continue;
    const Value identity = call.builder().fill(identity_of(combiner, x.dtype()));
    return scatter(combiner, includes_self ? x : scatter(x, selection, identity), selection,
                   updates);
  }
  call.refuse(fmt::format("it reduces by {}", quote(name)));
}

template <Merge kMerge>
void scatter_along_axis(Call& call) {
  const Value x = at_least_vector(tensor(call));
  const int axis = axis_of(call, x);
  const Value indices = at_least_vector(tensor(call, "index"));
  Value updates = call.has("src") ? at_least_vector(tensor(call, "src"))
                                  : checked_operand(call, "value", x.dtype());
  // With no indices, any shape and dtype will do.
  if (volume(indices.shape()) == 0) {
    call.ignore("reduce");
    call.ignore("include_self");
    return give_reshaped(call, x);
  }
  for (int k = 0; k < updates.rank(); ++k) updates = slice(updates, k, 0, indices.size(k));
  give_reshaped(call, kMerge(call, x, elements_along(x, axis, indices), updates));
}

// index_copy has no attribute "reduce", and index_reduce has.
void merge_slices(Call& call) {
  const Value x = at_least_vector(tensor(call));
  const Selection selection = select_slices(call, x, tensor(call, "index"));
  give_reshaped(call, merge_as_asked(call, x, selection, tensor(call, "source")));
}

void embedding_backward(Call& call) {
  const Value indices = cast(tensor(call, "indices"), DType::kI64);
  const Expr row_count = call.size("num_weights");
  Value gradient = widen(tensor(call, "grad_output"));
  if (call.flag("scale_grad_by_freq")) {
    const Value none = broadcast_to(like(indices, 0), {row_count});
    const Value uses = scatter(Primitive::kAdd, none, slices_at(none, 0, indices), like(none, 1));
    gradient = gradient / with_trailing_axes(cast(take(uses, 0, indices), gradient.dtype()), 1);
  }
  const Value zero = like(gradient, 0);
  const Value is_padding = pointwise(Primitive::kEq, indices, tensor(call, "padding_idx"));
  const Value table = broadcast_to(zero, result_type(call).shape);
  give(call, scatter(Primitive::kAdd, table, slices_at(table, 0, indices),
                     select(with_trailing_axes(is_padding, 1), zero, gradient)));
}

}  // namespace

std::vector<DialectOp> indexing_ops() {
  return {
      {"embedding.default", embedding},
      {"index_select.default", index_select},
      {"gather.default", gather_along_axis},
      {"take.default", take_flat},
      {"index.Tensor", index_by_tensors},
      {"_unsafe_index.Tensor", index_by_tensors},
      {"put.default", put_flat},
      {"index_put.default", index_put},
      {"_unsafe_index_put.default", index_put},
      {"index_add.default", index_add},
      {"index_copy.default", merge_slices},
      {"index_reduce.default", merge_slices},
      {"index_fill.int_Scalar", index_fill},
      {"index_fill.int_Tensor", index_fill},
      {"scatter.src", scatter_along_axis<merge_as_asked>},
      {"scatter.value", scatter_along_axis<merge_as_asked>},
      {"scatter.reduce", scatter_along_axis<merge_as_asked>},
      {"scatter.value_reduce", scatter_along_axis<merge_as_asked>},
      {"scatter_reduce.two", scatter_along_axis<merge_as_asked>},
      {"scatter_add.default", scatter_along_axis<merge_by_sum>},
      {"embedding_dense_backward.default", embedding_backward},
  };
}

}  // namespace kfuse::aten
