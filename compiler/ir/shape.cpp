#include "compiler/ir/shape.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/ir/saturating.h"
#include "support/status.h"

namespace kfuse {
namespace {

Axes all_axes(size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Strides and volumes multiply sizes out, and each op may nest a size more than once in the next.
absl::Status check_complexity(const Shape& shape) {
  constexpr int kMaxTerms = 512;
  constexpr int kMaxWeight = 1024;
  int64_t terms = 1;
  for (const Expr& size : shape) {
    const int64_t count = std::ssize(size.terms()) + (size.constant_term() != 0 ? 1 : 0);
    terms *= std::max<int64_t>(count, 1);
    if (terms > kMaxTerms) {
      return resource_exhausted("the product of a shape's sizes passes the limit on terms, {}",
                                kMaxTerms);
    }
    if (size.weight() > kMaxWeight) {
      return resource_exhausted("a size passes the limit on its symbols and operations, {}",
                                kMaxWeight);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status check_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return resource_exhausted("{} axes pass the limit on rank, {}", shape.size(), kMaxRank);
  }
  KFUSE_RETURN_IF_ERROR(check_complexity(shape));
  // Sizes of 0 count as 1, so that the strides of an empty tensor fit too.
  int64_t least = 1;
  for (const Expr& size : shape) {
    if (size.range().max < 0)
      return invalid_argument("shape {} has a negative size", to_string(shape));
    least = saturating_mul(least, std::max<int64_t>(size.range().min, 1));
  }
  if (least > kMaxElements) {
    return resource_exhausted("shape {} passes the limit on elements, 2^48", to_string(shape));
  }
  return absl::OkStatus();
}

Expr volume(std::span<const Expr> shape) {
  return std::accumulate(shape.begin(), shape.end(), Expr(1), std::multiplies());
}

Strides row_major_strides(const Shape& shape) {
  return strides_in_order(shape, all_axes(shape.size()));
}

Strides strides_in_order(const Shape& shape, const Axes& order) {
  Strides strides(shape.size());
  Expr stride = 1;
  for (const int axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Axes order_by_stride(const Strides& strides) {
  Axes order = all_axes(strides.size());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const int64_t stride = std::abs(estimate_index(strides[axis]));
    return stride == 0 ? Range::kUnbounded : stride;
  });
  return order;
}

Axes inverse_of(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (int k = 0; k < std::ssize(permutation); ++k) inverse[permutation[k]] = k;
  return inverse;
}

bool is_dense(const Shape& shape, const Strides& strides) {
  return same_places(shape, strides, strides_in_order(shape, order_by_stride(strides)));
}

bool may_overlap(const Shape& shape, const Strides& strides) {
  const Axes order = order_by_stride(strides);
  Expr inner = 1;  // All that the axes so far reach.
  for (const int axis : std::views::reverse(order)) {
    if (shape[axis].range().max <= 1) continue;
    if (!provably_nonnegative(strides[axis] - inner)) return true;
    inner = strides[axis] * shape[axis];
  }
  return false;
}

Expr footprint(const Shape& shape, const Strides& strides) {
  if (is_dense(shape, strides)) return volume(shape);
  for (const int axis : order_by_stride(strides)) {
    if (shape[axis].range().max > 1) return strides[axis] * shape[axis];
  }
  return 1;
}

bool same_places(const Shape& shape, const Strides& a, const Strides& b) {
  if (volume(shape) == 0) return true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

Coordinates axis_variables(const Shape& shape) {
  Coordinates at;
  for (const Expr& size : shape) at.push_back(Expr::variable(static_cast<int>(at.size()), size));
  return at;
}

Expr offset_of(const Coordinates& at, const Strides& strides) {
  return recombine(dot(at, strides));
}

Coordinates unflatten(const Expr& position, const Shape& shape) {
  Coordinates at(shape.size());
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > 1;) {
    at[axis] = mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  if (!shape.empty() && shape[0] != 1) at[0] = rest;
  return at;
}

Coordinates compose(const IndexMap& map, std::span<const Expr> at) {
  Coordinates result;
  for (const Expr& coordinate : map) result.push_back(substitute(coordinate, at));
  return result;
}

Coordinates unflatten(const Expr& position, const Shape& shape, const Strides& strides) {
  const Axes order = order_by_stride(strides);
  Shape in_order;
  for (const int axis : order) in_order.push_back(shape[axis]);
  const Coordinates digits = unflatten(position, in_order);
  Coordinates at(order.size());
  for (size_t k = 0; k < order.size(); ++k) at[order[k]] = digits[k];
  return at;
}

bool holds_symbols(std::span<const Expr> exprs) {
  bool found = false;
  for (const Expr& expr : exprs) {
    for_each_atom(expr, [&](const Atom& atom) { found |= atom.kind == Atom::Kind::kSymbol; });
  }
  return found;
}

int weight_of(const Coordinates& at) {
  int weight = 0;
  for (const Expr& coordinate : at) weight += coordinate.weight();
  return weight;
}

std::optional<AffineOffset> as_affine(const Expr& offset, int rank) {
  AffineOffset affine{offset.constant_term(), Strides(rank)};
  for (Term term : offset.terms()) {
    const auto variable = std::ranges::find(term.factors, Atom::Kind::kVariable, &Atom::kind);
    Expr* part = &affine.base;
    if (variable != term.factors.end()) {
      part = &affine.strides[(*variable)->id];
      term.factors.erase(variable);
    }
    *part += Expr::of(term);
    if (part->variables() != 0) return std::nullopt;
  }
  return affine;
}

std::string to_string(std::span<const Expr> list) {
  std::string text;
  for (const Expr& item : list) text += (text.empty() ? "" : ", ") + to_string(item);
  return "[" + text + "]";
}

std::string to_string(const Type& type) {
  return std::string(name_of(type.dtype)) + to_string(type.shape);
}

}  // namespace kfuse
