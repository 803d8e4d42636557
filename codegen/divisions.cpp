#include "codegen/divisions.h"

#include <algorithm>
#include <ranges>

#include "codegen/sources.h"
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

}  // namespace

RunningDivisions::RunningDivisions(std::span<const Instruction> body, Names& names) {
  for (const Instruction& x : body) {
    std::vector<const Atom*> outer_first;
    for_each_division(x, [&](const Atom& atom) { outer_first.push_back(&atom); });
    for (const Atom* atom : std::views::reverse(outer_first)) add(*atom, names);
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

void RunningDivisions::add(const Atom& atom, Names& names) {
  // A division by a constant is a multiplication, and a subscript is known only within the loop.
  if (atom.right.constant() || atom.right.variables() != 0 || atom.right.range().min < 0 ||
      atom.left.variables() >> kFirstSubscript != 0 || !grows_by_at_most_one(atom.left) ||
      position_of(atom) < std::ssize(divisions_)) {
    return;
  }
  const std::string name = fmt::format("d{}", divisions_.size());
  Statements statements;
  add_line(statements.before_loop, "Division {}({}, {});", name,
           names.index_at_first_element(atom.left), names.index(atom.right));
  add_line(statements.each_element, "{}.move_to({});", name, names.index(atom.left));
  names.name_division(atom.left, atom.right, name);
  divisions_.push_back({atom.left, atom.right, std::move(statements)});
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
