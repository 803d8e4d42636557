#include "compiler/dialects/onnx/einsum.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "compiler/ops/contractions.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::onnx_ops {
namespace {

// One character for each axis: its letter, or for the axes of an ellipsis 1, 2, ... from the last.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

struct Factor {
  Value value;
  Labels labels;
};

bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// The labels that `keeps` accepts, each once.
Labels labels_where(const Labels& labels, absl::FunctionRef<bool(char)> keeps) {
  Labels kept;
  for (const char label : labels) {
    if (keeps(label) && !has_label(kept, label)) kept += label;
  }
  return kept;
}

int letter_count(std::string_view term) {
  return static_cast<int>(std::ranges::count_if(term, absl::ascii_isalpha));
}

// Nothing unless the term is letters and at most one ellipsis, which stands for `hidden` axes.
std::optional<Labels> labels_of(std::string_view term, int hidden) {
  Labels labels(term);
  const size_t dots = term.find(kEllipsis);
  if (dots == term.npos)
    return letter_count(term) == term.size() ? labels : std::optional<Labels>();
  if (letter_count(term) + kEllipsis.size() != term.size() || hidden < 0) return std::nullopt;
  labels.erase(dots, kEllipsis.size());
  for (int k = 1; k <= hidden; ++k) labels.insert(dots, 1, static_cast<char>(k));
  return labels;
}

// With no arrow, the result has the ellipsis and then the letters that occur once, sorted.
std::string implied_result(std::string_view terms) {
  const Labels used = labels_where(std::string(terms), absl::ascii_isalpha);
  Labels letters =
      labels_where(used, [&](char label) { return std::ranges::count(terms, label) == 1; });
  std::ranges::sort(letters);
  return std::string(kEllipsis) + letters;
}

class Summation {
 public:
  explicit Summation(std::span<const Factor> factors) {
    for (const auto& [value, labels] : factors) {
      for (int axis = 0; axis < value.rank(); ++axis) {
        Expr& size = sizes_.try_emplace(labels[axis], 1).first->second;
        if (size == 1) size = value.size(axis);
        if (value.size(axis) == 1) continue;
        require_equal(size, value.size(axis), [&] {
          return fmt::format("axis {} of shape {} does not match the others of its label", axis,
                             to_string(value.shape()));
        });
      }
    }
  }

  // The factor with the axes `labels`, summed over its others. A repeated label is a diagonal.
  Value reduced_to(const Labels& labels, const Factor& factor) const {
    const Labels loops = labels_where(labels + factor.labels, [](char) { return true; });
    const Shape shape = shape_of(loops);
    const Coordinates at = axis_variables(shape);
    IndexMap map;
    for (int axis = 0; axis < std::ssize(factor.labels); ++axis) {
      map.push_back(factor.value.size(axis) == 1 ? 0 : at[loops.find(factor.labels[axis])]);
    }
    const Value terms = view(factor.value, shape, map);
    if (loops == labels) return terms;
    const auto first_summed = static_cast<int>(labels.size());
    return cast(reduce(Primitive::kAdd, widen(terms), axes_from(first_summed, terms), false),
                terms.dtype());
  }

  // The product, summed over the labels that are not `needed` afterwards.
  Factor multiply(const Factor& a, const Factor& b, const Labels& needed) const {
    const auto part = [&](bool in_a, bool in_b, bool is_needed) {
      return labels_where(a.labels + b.labels, [&](char label) {
        return has_label(a.labels, label) == in_a && has_label(b.labels, label) == in_b &&
               has_label(needed, label) == is_needed;
      });
    };
    const Labels batch = part(true, true, true);
    const Labels rows = part(true, false, true);
    const Labels columns = part(false, true, true);
    const Labels depth = part(true, true, false);
    const Labels kept = batch + rows + columns;
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {volume(shape_of(down)), volume(shape_of(across))});
      return reshape(reduced_to(batch + down + across, factor), shape);
    };
    const Value left = matrices(a, rows, depth);
    const Value right = matrices(b, depth, columns);
    const Value result = depth.empty() ? left * right : matrix_product(left, right);
    return {reshape(result, shape_of(kept)), kept};
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  std::map<char, Expr> sizes_;
};

}  // namespace

Value einsum(std::string_view equation, std::span<const Value> operands) {
  const auto misfit = [&] {
    return invalid_argument("the equation {} does not fit the inputs", quote(equation));
  };
  std::string compact(equation);
  std::erase(compact, ' ');
  const std::vector<std::string> sides = absl::StrSplit(compact, absl::MaxSplits("->", 1));
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != operands.size()) fail(misfit());

  std::vector<Factor> factors;
  std::map<char, size_t> last_factor;  // By label.
  int most_hidden = 0;
  for (size_t k = 0; k < terms.size(); ++k) {
    const int hidden = operands[k].rank() - letter_count(terms[k]);
    const std::optional<Labels> labels = labels_of(terms[k], hidden);
    if (!labels || std::ssize(*labels) != operands[k].rank()) fail(misfit());
    factors.push_back({operands[k], *labels});
    for (const char label : *labels) last_factor[label] = k;
    most_hidden = std::max(most_hidden, hidden);
  }
  const std::optional<Labels> result =
      labels_of(sides.size() > 1 ? sides[1] : implied_result(sides[0]), most_hidden);
  const auto is_known = [&](char label) { return last_factor.contains(label); };
  if (!result || labels_where(*result, is_known) != *result) fail(misfit());
  if (last_factor.size() > kMaxRank) {
    fail(unimplemented("the equation has more than {} labels", kMaxRank));
  }

  const Summation summation(factors);
  Factor product = factors[0];
  for (size_t k = 1; k < factors.size(); ++k) {
    const Labels needed = labels_where(product.labels + factors[k].labels, [&](char label) {
      return has_label(*result, label) || last_factor[label] > k;
    });
    product = summation.multiply(product, factors[k], needed);
  }
  return summation.reduced_to(*result, product);
}

}  // namespace kfuse::onnx_ops
