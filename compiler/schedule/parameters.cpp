#include "compiler/schedule/parameters.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/ir/saturating.h"

namespace kfuse {
namespace {

// Whether the sum fits however its terms are grouped, with room for the threads past its end.
bool sum_fits_32_bits(const Expr& sum) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (int64_t{1} << 20);
  int64_t bound = std::abs(saturated(sum.constant_term()));
  for (const Term& term : sum.terms()) {
    int64_t product = std::abs(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      product =
          saturating_mul(product, std::max({-factor->range.min, factor->range.max, int64_t{1}}));
    }
    bound = saturating_add(bound, product);
  }
  return bound < kLimit;
}

bool fits_32_bits(const Expr& index) {
  bool fits = sum_fits_32_bits(index);
  for_each_atom(index, [&](const Atom& atom) {
    fits &= sum_fits_32_bits(atom.left) && sum_fits_32_bits(atom.right);
  });
  return fits;
}

void add_use(std::vector<LaunchCode::Use>& buffers, int buffer, bool is_written) {
  auto use = std::ranges::lower_bound(buffers, buffer, {}, &LaunchCode::Use::buffer);
  if (use == buffers.end() || use->buffer != buffer) use = buffers.insert(use, {.buffer = buffer});
  use->is_written |= is_written;
}

}  // namespace

void choose_parameters(Function& function, std::span<const Expr> extents,
                       std::vector<LaunchCode::Use>& buffers) {
  using enum code::Expression::Kind;
  std::map<int, Expr> symbols;
  bool fits = std::ranges::all_of(extents, fits_32_bits);
  code::for_each_expression(function.body, [&](const code::Expression& x) {
    if (x->kind == kBuffer) add_use(buffers, x->buffer, x->is_written);
    if (x->kind == kName && x->text == "checked_subscript") function.checks_subscripts = true;
    if (x->kind == kIndex) fits &= fits_32_bits(x->index);
    for_each_atom(x->index, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::kSymbol && !symbols.contains(atom.id))
        symbols.emplace(atom.id, Expr::atom(atom));
    });
  });
  std::ranges::copy(std::views::values(symbols), std::back_inserter(function.symbols));
  function.has_64_bit_indices = !fits;
  if (!function.checks_subscripts) return;
  function.body =
      code::sequence(code::variable("auto", "checked_subscript",
                                    code::Expression("SubscriptChecker").braces("status")),
                     std::move(function.body));
}

}  // namespace kfuse
