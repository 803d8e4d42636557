#include "compiler/schedule/divisions.h"

#include <algorithm>
#include <ranges>

#include "compiler/schedule/flatten.h"

namespace kfuse {
namespace {

bool is_division(const Atom& atom) {
  return atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod;
}

void for_each_division(const Instruction& x, absl::FunctionRef<void(const Atom&)> visit) {
  const auto visit_divisions = [&](const Atom& atom) {
    if (is_division(atom)) visit(atom);
  };
  for_each_atom(x.index, visit_divisions);
  for (const Expr& condition : x.guard) for_each_atom(condition, visit_divisions);
}

// For an expression in which only terms of their own use the element.
Expr at_first_element(const Expr& expr) {
  Expr rest = expr;
  for (const Term& term : expr.terms()) {
    const Atom& first = *term.factors.front();
    if (first.kind == Atom::Kind::kVariable && first.id == kElementVariable)
      rest += -Expr::of(term);
  }
  return rest;
}

}  // namespace

RunningDivisions::RunningDivisions(std::span<const Instruction> body,
                                   const std::shared_ptr<code::Bindings>& bindings) {
  for (const Instruction& x : body) {
    std::vector<const Atom*> outer_first;
    for_each_division(x, [&](const Atom& atom) { outer_first.push_back(&atom); });
    for (const Atom* atom : std::views::reverse(outer_first)) add(*atom, bindings);
  }
}

RunningDivisions::Statements RunningDivisions::statements(
    std::span<const Instruction* const> instructions) const {
  std::vector<bool> is_used(divisions_.size());
  for (const Instruction* x : instructions) {
    for_each_division(*x, [&](const Atom& atom) {
      if (const int k = position_of(atom); k < std::ssize(divisions_)) is_used[k] = true;
    });
  }
  Statements all;
  for (size_t k = 0; k < divisions_.size(); ++k) {
    if (!is_used[k]) continue;
    all.before_loop += divisions_[k].statements.before_loop;
    all.each_element += divisions_[k].statements.each_element;
  }
  return all;
}

void RunningDivisions::add(const Atom& atom, const std::shared_ptr<code::Bindings>& bindings) {
  // A division by a constant is a multiplication, and a subscript is known only within the loop.
  if (atom.right.constant() || atom.right.variables() != 0 || atom.right.range().min < 0 ||
      atom.left.variables() >> kFirstSubscript != 0 || !grows_by_at_most_one(atom.left) ||
      position_of(atom) < std::ssize(divisions_)) {
    return;
  }
  const std::string name = fmt::format("d{}", divisions_.size());
  // Its own operands are spelt with the earlier divisions alone.
  const auto earlier = std::make_shared<const code::Bindings>(*bindings);
  const code::Expression first = code::Expression("Division")(
      code::index(at_first_element(atom.left), earlier), code::index(atom.right));
  const code::Effect next{
      code::Expression(name).member("move_to")(code::index(atom.left, earlier))};
  divisions_.push_back(
      {atom.left,
       atom.right,
       {code::sequence(code::variable("auto", name, first)), code::sequence(next)}});
  bindings->divisions[{atom.left, atom.right}] = name;
}

// Whether just one term changes with the element: the element itself, or a running quotient.
bool RunningDivisions::grows_by_at_most_one(const Expr& expr) const {
  int growing = 0;
  for (const Term& term : expr.terms()) {
    if (!has_variable(Expr::of(term).variables(), kElementVariable)) continue;
    const Atom& atom = *term.factors.front();
    const bool is_running =
        atom.kind == Atom::Kind::kFloorDiv && position_of(atom) < std::ssize(divisions_);
    if (term.coefficient != 1 || term.factors.size() != 1 ||
        (atom.kind != Atom::Kind::kVariable && !is_running)) {
      return false;
    }
    ++growing;
  }
  return growing == 1;
}

int RunningDivisions::position_of(const Atom& atom) const {
  const auto is_same = [&](const Division& division) {
    return division.dividend == atom.left && division.divisor == atom.right;
  };
  return static_cast<int>(std::ranges::find_if(divisions_, is_same) - divisions_.begin());
}

}  // namespace kfuse
