// The rules that simplify division, remainder, minimum and maximum by the bounds of their operands.
#include <algorithm>
#include <numeric>

#include "compiler/ir/expr.h"
#include "compiler/ir/saturating.h"

namespace kfuse {
namespace {

const Atom* as_atom_of(const Expr& expr, Atom::Kind kind) {
  const Atom* atom = expr.as_atom();
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

// Removes one factor equal to `atom`, and tells whether there was one.
bool remove_factor(Term& term, const Atom& atom) {
  const auto found = std::ranges::find_if(
      term.factors, [&](const AtomPtr& factor) { return compare(*factor, atom) == 0; });
  if (found == term.factors.end()) return false;
  term.factors.erase(found);
  return true;
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomPtr& factor : divisor.factors) {
    if (!remove_factor(term, *factor)) return std::nullopt;
  }
  return term;
}

Term common_factor(Term a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient)};
  for (const AtomPtr& factor : b.factors) {
    if (remove_factor(a, *factor)) common.factors.push_back(factor);
  }
  return common;
}

// The term of the highest degree.
Term leading_term(const Expr& expr) {
  if (expr.terms().empty()) return {expr.constant_term()};
  return std::ranges::max(expr.terms(), {}, [](const Term& term) { return term.factors.size(); });
}

// dividend = quotient * divisor + rest, where `rest` holds the terms that the divisor does not
// divide.
struct Division {
  Expr quotient;
  Expr rest;
};

Division divide_terms(const Expr& dividend, const Expr& divisor) {
  const Term leader = leading_term(divisor);
  Expr quotient = 0;
  if (divisor.constant()) quotient = floor_quotient(dividend.constant_term(), leader.coefficient);
  for (const Term& term : dividend.terms()) {
    if (const auto part = divide_term(term, leader)) quotient += Expr::of(*part);
  }
  const Expr rest = dividend - quotient * divisor;
  // A divisor of several terms can bring in more than it takes away.
  if (rest.weight() > dividend.weight()) return {0, dividend};
  return {quotient, rest};
}

bool provably_below(const Expr& value, const Expr& end) {
  return value == 0 || (provably_nonnegative(value) && provably_nonnegative(end - 1 - value));
}

// dividend // divisor, if the bounds of the dividend leave it only one value.
std::optional<int64_t> fixed_quotient(const Expr& dividend, const Expr& divisor) {
  if (provably_below(dividend, divisor)) return 0;
  if (provably_below(-1 - dividend, divisor)) return -1;
  const Range range = dividend.range();
  if (const std::optional<int64_t> by = divisor.constant(); by && range.is_bounded()) {
    const int64_t least = floor_quotient(range.min, *by);
    if (least == floor_quotient(range.max, *by)) return least;
  }
  return std::nullopt;
}

// dividend = unit * high + low and divisor = unit * base, where 0 <= low < unit. The low part
// passes through a remainder unchanged, and has no effect on a quotient.
struct Digits {
  Expr unit;
  Expr high;
  Expr low;
  Expr base;
};

std::optional<Digits> split_digits(const Expr& dividend, const Expr& divisor) {
  for (const Term& term : dividend.terms()) {
    const Expr unit = Expr::of(common_factor(term, leading_term(divisor)));
    if (unit == 1 || unit == divisor || unit.range().min < 0) continue;
    const std::optional<Expr> base = exact_div(divisor, unit);
    const auto [high, low] = divide_terms(dividend, unit);
    if (base && provably_below(low, unit)) return Digits{unit, high, low, *base};
  }
  return std::nullopt;
}

// (k * (x % m) + y) % d is (k * x + y) % d when d divides k * m.
Expr drop_inner_remainders(const Expr& dividend, const Expr& divisor) {
  Expr result = dividend;
  for (const Term& term : dividend.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() == 1 && atom.kind == Atom::Kind::kMod &&
        exact_div(atom.right * term.coefficient, divisor)) {
      result += atom.left * term.coefficient - Expr::of(term);
    }
  }
  return result;
}

std::optional<Expr> upper_bound(const Expr& expr);

std::optional<Expr> upper_bound(const AtomPtr& atom) {
  if (atom->range.min < 0) return std::nullopt;
  if (atom->kind == Atom::Kind::kVariable) return atom->left - 1;
  if ((atom->left.variables() | atom->right.variables()) == 0) return Expr::of({1, {atom}});
  if (atom->right.variables() != 0 || atom->right.range().min < 0) return std::nullopt;
  if (atom->kind == Atom::Kind::kMod) return atom->right - 1;
  if (atom->kind != Atom::Kind::kFloorDiv) return std::nullopt;
  const std::optional<Expr> dividend = upper_bound(atom->left);
  return dividend ? std::optional(floor_div(*dividend, atom->right)) : std::nullopt;
}

// A bound over symbols alone. Unlike a range, it knows that an index is below a symbolic extent.
std::optional<Expr> upper_bound(const Expr& expr) {
  Expr sum = expr.constant_term();
  for (const Term& term : expr.terms()) {
    Expr product = Expr::of(term);
    if (product.variables() != 0 && term.coefficient < 0) {
      if (product.range().max > 0) return std::nullopt;
      product = 0;
    } else if (product.variables() != 0) {
      product = term.coefficient;
      for (const AtomPtr& factor : term.factors) {
        const std::optional<Expr> bound = upper_bound(factor);
        if (!bound) return std::nullopt;
        product *= *bound;
      }
    }
    sum += product;
  }
  return sum;
}

// A term, seen as scale * (x % d).
struct ScaledRemainder {
  Expr term;
  Expr scale;
  Expr remainder;
};

absl::InlinedVector<ScaledRemainder, 4> remainders_in(const Expr& sum) {
  absl::InlinedVector<ScaledRemainder, 4> found;
  for (const Term& term : sum.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind != Atom::Kind::kMod) continue;
      Term scale = term;
      remove_factor(scale, *factor);
      found.push_back({Expr::of(term), Expr::of(scale), Expr::of({1, {factor}})});
    }
  }
  return found;
}

// A lighter form of `sum` with one pair of digits joined, if there is one.
std::optional<Expr> join_digits(const Expr& sum) {
  if (sum.terms().size() < 2) return std::nullopt;
  const auto remainders = remainders_in(sum);
  for (const ScaledRemainder& low : remainders) {
    const Expr& x = low.remainder.as_atom()->left;
    const Expr& d = low.remainder.as_atom()->right;
    Expr whole = sum - low.term + low.scale * (x - d * floor_div(x, d));
    if (whole.weight() < sum.weight()) return whole;
    // d * (y % m) + x % d is (d * y + x % d) % (d * m).
    for (const ScaledRemainder& high : remainders) {
      if (high.term == low.term || high.scale != low.scale * d) continue;
      const Atom& upper = *high.remainder.as_atom();
      const Expr joined = mod(recombine(d * upper.left + low.remainder), d * upper.right);
      Expr partial = sum - low.term - high.term + low.scale * joined;
      if (partial.weight() < sum.weight()) return partial;
    }
  }
  return std::nullopt;
}

Expr commuting_atom(Atom::Kind kind, const Expr& a, const Expr& b) {
  const bool in_order = compare(a, b) < 0;
  return Expr::atom({.kind = kind, .left = in_order ? a : b, .right = in_order ? b : a});
}

// Nonnegative by its range, or by the extents of its variables.
bool is_plainly_nonnegative(const Expr& expr) {
  if (expr.range().min >= 0) return true;
  if (expr.variables() == 0) return false;
  const std::optional<Expr> negated = upper_bound(-expr);
  return negated && negated->range().max <= 0;
}

// The heaviest term that is a maximum: a positive multiple of one, or a negative one of a minimum.
const Term* heaviest_maximum(const Expr& sum) {
  const auto weight = [](const Term* term) {
    return term->factors.front()->left.weight() + term->factors.front()->right.weight();
  };
  const Term* heaviest = nullptr;
  for (const Term& term : sum.terms()) {
    const Atom::Kind kind = term.coefficient > 0 ? Atom::Kind::kMax : Atom::Kind::kMin;
    if (term.factors.size() != 1 || term.factors.front()->kind != kind) continue;
    if (heaviest == nullptr || weight(&term) > weight(heaviest)) heaviest = &term;
  }
  return heaviest;
}

using Arms = absl::InlinedVector<Expr, 4>;

// A few expressions of which `sum` is the largest: x + max(a, b) is max(x + a, x + b).
Arms arms_of(const Expr& sum) {
  constexpr size_t kMaxArms = 8;
  Arms arms = {sum};
  for (size_t k = 0; k < arms.size() && arms.size() < kMaxArms;) {
    const Expr arm = arms[k];
    const Term* term = heaviest_maximum(arm);
    if (term == nullptr) {
      ++k;
      continue;
    }
    const Expr rest = arm - Expr::of(*term);
    arms[k] = rest + term->factors.front()->left * term->coefficient;
    arms.push_back(rest + term->factors.front()->right * term->coefficient);
  }
  return arms;
}

// The `arms` that no other is provably above.
Arms dominant(const Arms& arms) {
  Arms kept;
  for (const Expr& arm : arms) {
    const auto is_above = [&](const Expr& other) { return provably_nonnegative(other - arm); };
    const auto is_below = [&](const Expr& other) { return provably_nonnegative(arm - other); };
    if (std::ranges::any_of(kept, is_above)) continue;
    kept.erase(std::remove_if(kept.begin(), kept.end(), is_below), kept.end());
    kept.push_back(arm);
  }
  return kept;
}

// The larger of a and b for a `sign` of 1, and the smaller for -1. Nested ones are flattened where
// that is lighter: otherwise each slice of an axis of unknown size would double that size's weight.
Expr extreme(int sign, const Expr& a, const Expr& b) {
  if (a.constant() && b.constant()) return (a.constant() > b.constant()) == (sign > 0) ? a : b;
  const auto joined = [&](const Arms& arms) {
    if (arms.size() == 1) return arms[0] * sign;
    return commuting_atom(sign > 0 ? Atom::Kind::kMax : Atom::Kind::kMin, arms[0] * sign,
                          arms[1] * sign);
  };
  const Arms sides = {a * sign, b * sign};
  Expr nested = joined(dominant(sides));
  Arms arms = arms_of(sides[0]);
  std::ranges::copy(arms_of(sides[1]), std::back_inserter(arms));
  if (arms.size() == sides.size()) return nested;
  arms = dominant(arms);
  if (arms.size() > 2) return nested;
  Expr flat = joined(arms);
  return flat.weight() < nested.weight() ? flat : nested;
}

}  // namespace

Expr floor_div(const Expr& dividend, const Expr& divisor) {
  if (divisor == 0) return 0;
  if (dividend.constant() && divisor.constant()) {
    return floor_quotient(dividend.constant_term(), divisor.constant_term());
  }
  if (divisor.range().min < 0) {
    return Expr::atom({.kind = Atom::Kind::kFloorDiv, .left = dividend, .right = divisor});
  }
  const auto [quotient, rest] = divide_terms(dividend, divisor);
  if (const auto fixed = fixed_quotient(rest, divisor)) return quotient + *fixed;
  if (const auto digits = split_digits(rest, divisor)) {
    return quotient + floor_div(digits->high, digits->base);
  }
  if (const Atom* inner = as_atom_of(rest, Atom::Kind::kFloorDiv)) {
    return quotient + floor_div(inner->left, inner->right * divisor);
  }
  if (const Atom* inner = as_atom_of(rest, Atom::Kind::kMod)) {
    if (const auto base = exact_div(inner->right, divisor)) {
      return quotient + mod(floor_div(inner->left, divisor), *base);
    }
  }
  return quotient + Expr::atom({.kind = Atom::Kind::kFloorDiv, .left = rest, .right = divisor});
}

Expr mod(const Expr& dividend, const Expr& divisor) {
  if (divisor == 0) return 0;
  if (dividend.constant() && divisor.constant()) {
    return floor_remainder(dividend.constant_term(), divisor.constant_term());
  }
  if (divisor.range().min < 0) {
    return Expr::atom({.kind = Atom::Kind::kMod, .left = dividend, .right = divisor});
  }
  const Expr rest = divide_terms(dividend, divisor).rest;
  if (const auto fixed = fixed_quotient(rest, divisor)) return rest - *fixed * divisor;
  if (const auto digits = split_digits(rest, divisor)) {
    return digits->unit * mod(digits->high, digits->base) + digits->low;
  }
  if (const Expr plain = drop_inner_remainders(rest, divisor); plain.weight() < rest.weight()) {
    return mod(plain, divisor);
  }
  return Expr::atom({.kind = Atom::Kind::kMod, .left = rest, .right = divisor});
}

Expr ceil_div(const Expr& dividend, const Expr& divisor) {
  return floor_div(dividend + divisor - 1, divisor);
}

Expr min(const Expr& a, const Expr& b) { return extreme(-1, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(1, a, b); }

std::optional<Expr> exact_div(const Expr& dividend, const Expr& divisor) {
  if (divisor == 0) return std::nullopt;
  const auto [quotient, rest] = divide_terms(dividend, divisor);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

bool provably_nonnegative(const Expr& expr) {
  if (is_plainly_nonnegative(expr)) return true;
  return heaviest_maximum(expr) != nullptr &&
         std::ranges::any_of(arms_of(expr), is_plainly_nonnegative);
}

Expr recombine(const Expr& expr) {
  Expr result = expr;
  while (const std::optional<Expr> lighter = join_digits(result)) result = *lighter;
  return result;
}

}  // namespace kfuse
