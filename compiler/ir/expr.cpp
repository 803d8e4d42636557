// The normal form of expressions, their bounds, and walks over them. Division is in
// expr_division.cpp.
#include "compiler/ir/expr.h"

#include <absl/hash/hash.h>
#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/saturating.h"

namespace kfuse {

struct Expr::Polynomial {
  Terms terms;  // Sorted by their factors, none of which repeat; no coefficient is 0.
  Range range;
  uint64_t variables = 0;
  int weight = 0;
  size_t hash = 0;
};

namespace {

using Kind = Atom::Kind;

bool is_leaf(const Atom& atom) { return atom.kind <= Kind::kVariable; }

Range operator+(Range a, Range b) {
  constexpr int64_t kEnd = Range::kUnbounded;
  return {std::min(a.min, b.min) <= -kEnd ? -kEnd : saturating_add(a.min, b.min),
          std::max(a.max, b.max) >= kEnd ? kEnd : saturating_add(a.max, b.max)};
}

Range operator*(Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturating_mul(a.min, b.min), saturating_mul(a.min, b.max),
                   saturating_mul(a.max, b.min), saturating_mul(a.max, b.max)});
  return {low, high};
}

Range quotient_range(Range a, Range b) {
  if (b.min < 0 || !a.is_bounded()) {
    return {a.min >= 0 && b.min >= 0 ? 0 : -Range::kUnbounded, Range::kUnbounded};
  }
  // A divisor that may be 0 contributes a quotient of 0, by way of b.min.
  const int64_t least = std::max<int64_t>(b.min, 1);
  const auto [low, high] = std::minmax({floor_quotient(a.min, least), floor_quotient(a.max, least),
                                        floor_quotient(a.min, b.max), floor_quotient(a.max, b.max),
                                        floor_quotient(a.min, b.min)});
  return {low, high};
}

// `a` and `b` are the ranges of its operands.
Range derive_range(const Atom& atom, Range a, Range b) {
  const auto below = [](int64_t end) {
    return end >= Range::kUnbounded ? end : std::max<int64_t>(end, 1) - 1;
  };
  switch (atom.kind) {
    case Kind::kSymbol: return atom.range;
    case Kind::kVariable: return {0, below(a.max)};
    case Kind::kFloorDiv: return quotient_range(a, b);
    case Kind::kMod:
      if (b.min < 0) return {b.min, below(b.max)};
      return {0, a.min >= 0 ? std::min(a.max, below(b.max)) : below(b.max)};
    case Kind::kMin: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Kind::kMax: return {std::max(a.min, b.min), std::max(a.max, b.max)};
  }
  return {};
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const AtomPtr& x, const AtomPtr& y) { return compare(*x, *y); });
}

template <typename LeafValue>
int64_t value_of(const Expr& expr, const LeafValue& leaf_value) {
  const auto atom_value = [&](const Atom& atom) {
    if (is_leaf(atom)) return leaf_value(atom);
    const int64_t a = value_of(atom.left, leaf_value);
    const int64_t b = value_of(atom.right, leaf_value);
    if (atom.kind == Kind::kFloorDiv) return floor_quotient(a, b);
    if (atom.kind == Kind::kMod) return floor_remainder(a, b);
    return atom.kind == Kind::kMin ? std::min(a, b) : std::max(a, b);
  };
  int64_t sum = expr.constant_term();
  for (const Term& term : expr.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& factor : term.factors)
      product = saturating_mul(product, atom_value(*factor));
    sum = saturating_add(sum, product);
  }
  return sum;
}

int64_t value_at_hints(const Expr& expr, std::span<const int64_t> variables, int64_t least) {
  return value_of(expr, [&](const Atom& leaf) {
    if (leaf.kind == Kind::kVariable) return variables[leaf.id];
    return std::clamp(std::max(leaf.hint, least), leaf.range.min, leaf.range.max);
  });
}

// The values of a size while no symbol is above its typical one. A divisor has just that one.
Range typical_range(const Expr& size) {
  Range sum{size.constant_term(), size.constant_term()};
  for (const Term& term : size.terms()) {
    Range product{term.coefficient, term.coefficient};
    for (const AtomPtr& atom : term.factors) {
      if (is_leaf(*atom)) {
        product = product * Range{atom->range.min, std::clamp(std::max(atom->hint, kTypicalSize),
                                                              atom->range.min, atom->range.max)};
        continue;
      }
      Range right = typical_range(atom->right);
      if (atom->kind == Kind::kFloorDiv) right.min = right.max;
      product = product * derive_range(*atom, typical_range(atom->left), right);
    }
    sum = sum + product;
  }
  return sum;
}

Expr substitute_in_atom(const AtomPtr& atom, std::span<const Expr> values) {
  if (atom->kind == Kind::kVariable && atom->id < std::ssize(values)) return values[atom->id];
  if ((atom->left.variables() | atom->right.variables()) == 0) return Expr::of({1, {atom}});
  const Expr a = substitute(atom->left, values);
  const Expr b = substitute(atom->right, values);
  if (atom->kind == Kind::kFloorDiv) return floor_div(a, b);
  if (atom->kind == Kind::kMod) return mod(a, b);
  return atom->kind == Kind::kMin ? min(a, b) : max(a, b);
}

}  // namespace

Expr Expr::symbol(int id, Range range, int64_t hint) {
  return atom({.kind = Kind::kSymbol, .id = id, .range = range, .hint = hint});
}

Expr Expr::variable(int id, const Expr& extent) {
  return extent == 1 ? 0 : atom({.kind = Kind::kVariable, .id = id, .left = extent});
}

Expr Expr::atom(Atom atom) {
  atom.range = derive_range(atom, atom.left.range(), atom.right.range());
  return of({1, {std::make_shared<const Atom>(std::move(atom))}});
}

Expr Expr::of(Term term) {
  return term.factors.empty() ? term.coefficient : normalised(0, {std::move(term)});
}

Expr Expr::normalised(int64_t constant, Terms terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Polynomial sum;
  for (Term& term : terms) {
    if (!sum.terms.empty() && compare_factors(sum.terms.back(), term) == 0) {
      term.coefficient = saturating_add(term.coefficient, sum.terms.back().coefficient);
      sum.terms.pop_back();
    }
    if (term.coefficient != 0) sum.terms.push_back(std::move(term));
  }
  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    sum.hash = absl::HashOf(sum.hash, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      range = range * atom->range;
      sum.hash = absl::HashOf(sum.hash, atom->kind, atom->id, atom->left, atom->right);
      sum.variables |= atom->left.variables() | atom->right.variables();
      if (atom->kind == Kind::kVariable) sum.variables |= uint64_t{1} << atom->id;
      sum.weight += 1 + (is_leaf(*atom) ? 0 : atom->left.weight() + atom->right.weight());
    }
    sum.range = sum.range + range;
  }
  Expr expr(constant);
  if (!sum.terms.empty()) expr.polynomial_ = std::make_shared<const Polynomial>(std::move(sum));
  return expr;
}

std::optional<int64_t> Expr::constant() const {
  return polynomial_ ? std::nullopt : std::optional(constant_);
}

std::span<const Term> Expr::terms() const {
  return polynomial_ ? std::span<const Term>(polynomial_->terms) : std::span<const Term>();
}

const Atom* Expr::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Range Expr::range() const {
  const Range offset{constant_, constant_};
  return polynomial_ ? polynomial_->range + offset : offset;
}

uint64_t Expr::variables() const { return polynomial_ ? polynomial_->variables : 0; }
int Expr::weight() const { return polynomial_ ? polynomial_->weight : 0; }
size_t Expr::hash() const { return constant_ + (polynomial_ ? polynomial_->hash : 0); }

Expr operator+(const Expr& a, const Expr& b) {
  const int64_t constant = saturating_add(a.constant_, b.constant_);
  if (!a.polynomial_ || !b.polynomial_) {
    Expr sum = a.polynomial_ ? a : b;
    sum.constant_ = constant;
    return sum;
  }
  Expr::Terms terms = a.polynomial_->terms;
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::normalised(constant, std::move(terms));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (!a.polynomial_ && !b.polynomial_) return saturating_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  return dot({&a, 1}, {&b, 1});
}

Expr dot(std::span<const Expr> a, std::span<const Expr> b) {
  int64_t constant = 0;
  Expr::Terms terms;
  for (size_t k = 0; k < a.size(); ++k) {
    constant = saturating_add(constant, saturating_mul(a[k].constant_, b[k].constant_));
    for (const auto& [side, scale] :
         {std::pair(&a[k], b[k].constant_), std::pair(&b[k], a[k].constant_)}) {
      if (scale == 0) continue;
      for (const Term& x : side->terms())
        terms.push_back({saturating_mul(x.coefficient, scale), x.factors});
    }
    for (const Term& x : a[k].terms()) {
      for (const Term& y : b[k].terms()) {
        Term& product = terms.emplace_back(Term{saturating_mul(x.coefficient, y.coefficient)});
        std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors),
                           [](const AtomPtr& p, const AtomPtr& q) { return compare(*p, *q) < 0; });
      }
    }
  }
  return Expr::normalised(constant, std::move(terms));
}

bool operator==(const Expr& a, const Expr& b) { return a.hash() == b.hash() && compare(a, b) == 0; }

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.constant_ != b.constant_ || a.polynomial_ == b.polynomial_) {
    return a.constant_ <=> b.constant_;
  }
  return std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
      [](const Term& x, const Term& y) {
        const auto order = compare_factors(x, y);
        return order != 0 ? order : x.coefficient <=> y.coefficient;
      });
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (const auto order = std::tie(a.kind, a.id) <=> std::tie(b.kind, b.id); order != 0)
    return order;
  const auto order = compare(a.left, b.left);
  return order != 0 ? order : compare(a.right, b.right);
}

Expr substitute(const Expr& expr, std::span<const Expr> values) {
  if (expr.variables() == 0) return expr;
  if (const Atom* atom = expr.as_atom();
      atom != nullptr && atom->kind == Kind::kVariable && atom->id < std::ssize(values)) {
    return recombine(values[atom->id]);
  }
  absl::InlinedVector<Expr, 4> coefficients;
  absl::InlinedVector<Expr, 4> products;
  for (const Term& term : expr.terms()) {
    coefficients.emplace_back(term.coefficient);
    Expr& product = products.emplace_back(1);
    for (const AtomPtr& factor : term.factors) product *= substitute_in_atom(factor, values);
  }
  return recombine(dot(coefficients, products) + expr.constant_term());
}

int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols,
                 std::span<const int64_t> variables) {
  return value_of(expr, [&](const Atom& leaf) {
    return leaf.kind == Kind::kSymbol ? symbols[leaf.id] : variables[leaf.id];
  });
}

int64_t likely(const Expr& size) {
  const int64_t value = value_at_hints(size, {}, 0);
  return value > 0 ? value : estimate(size);
}

// A size such as n - 2000 says that its symbols are larger than was thought.
int64_t estimate(const Expr& size) {
  if (size.terms().empty()) return size.constant_term();
  const int64_t most = typical_range(size).max;
  return most > 0 ? most : std::clamp<int64_t>(size.range().max, 0, kTypicalSize);
}

int64_t likely_index(const Expr& index, std::span<const int64_t> variables) {
  return value_at_hints(index, variables, 0);
}

int64_t estimate_index(const Expr& index, std::span<const int64_t> variables) {
  return value_at_hints(index, variables, kTypicalSize);
}

void for_each_atom(const Expr& expr, absl::FunctionRef<void(const Atom&)> visit) {
  for (const Term& term : expr.terms()) {
    for (const AtomPtr& atom : term.factors) {
      visit(*atom);
      if (is_leaf(*atom)) continue;
      for_each_atom(atom->left, visit);
      for_each_atom(atom->right, visit);
    }
  }
}

std::string format_sum(const Expr& expr, absl::FunctionRef<std::string(const Atom&)> spell,
                       std::string_view marks) {
  std::string text;
  const auto append = [&](int64_t coefficient, std::span<const AtomPtr> factors) {
    if (coefficient < 0) text += text.empty() ? "-" : " - ";
    if (coefficient >= 0 && !text.empty()) text += " + ";
    const uint64_t magnitude = coefficient < 0 ? -static_cast<uint64_t>(coefficient) : coefficient;
    const char* separator = "";
    if (magnitude != 1 || factors.empty()) {
      text.append(marks).append(fmt::to_string(magnitude)).append(marks);
      separator = " * ";
    }
    for (const AtomPtr& factor : factors) text += std::exchange(separator, " * ") + spell(*factor);
  };
  for (const Term& term : expr.terms()) append(term.coefficient, term.factors);
  if (expr.constant_term() != 0 || text.empty()) append(expr.constant_term(), {});
  return text;
}

std::string to_string(const Expr& expr) {
  return format_sum(expr, [](const Atom& atom) {
    const auto operand = [](const Expr& side) {
      return side.constant() || side.as_atom() ? to_string(side) : "(" + to_string(side) + ")";
    };
    switch (atom.kind) {
      case Kind::kSymbol: return fmt::format("s{}", atom.id);
      case Kind::kVariable: return fmt::format("i{}", atom.id);
      case Kind::kFloorDiv:
        return fmt::format("({} // {})", operand(atom.left), operand(atom.right));
      case Kind::kMod: return fmt::format("({} % {})", operand(atom.left), operand(atom.right));
      default:
        return fmt::format("{}({}, {})", atom.kind == Kind::kMin ? "min" : "max",
                           to_string(atom.left), to_string(atom.right));
    }
  });
}

}  // namespace kfuse
