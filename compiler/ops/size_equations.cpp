#include "compiler/ops/size_equations.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "support/status.h"

namespace kfuse {
namespace {

// The payload is a SizeEquation's bytes, so it means nothing to another process.
constexpr const char* kEquationPayload = "kfuse/size_equation";
static_assert(std::is_trivially_copyable_v<SizeEquation>);

// The symbols of `a` that `b` lacks, in order.
std::set<int> symbols_only_in(const Expr& a, const Expr& b) {
  std::set<int> symbols;
  for_each_atom(a, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::kSymbol) symbols.insert(atom.id);
  });
  for_each_atom(b, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::kSymbol) symbols.erase(atom.id);
  });
  return symbols;
}

std::optional<SizeEquation> equation_for(const Expr& a, const Expr& b) {
  if (a.constant()) return b.constant() ? std::nullopt : equation_for(b, a);
  if (b.constant()) {
    const Atom* atom = a.as_atom();
    if (atom == nullptr || atom->kind != Atom::Kind::kSymbol) return std::nullopt;
    return SizeEquation{.symbol = atom->id, .number = *b.constant()};
  }
  const std::set<int> left = symbols_only_in(a, b);
  const std::set<int> right = symbols_only_in(b, a);
  if (left.empty() || left.size() != right.size()) return std::nullopt;
  const auto [earlier, later] = std::minmax(*left.begin(), *right.begin());
  return SizeEquation{.symbol = later, .other_symbol = earlier};
}

}  // namespace

absl::Status not_always_equal(std::string_view what, const Expr& a, const Expr& b) {
  absl::Status error = unimplemented("{}: {} is not always {}", what, to_string(a), to_string(b));
  if (const std::optional<SizeEquation> equation = equation_for(a, b)) {
    const absl::string_view bytes(reinterpret_cast<const char*>(&*equation), sizeof(SizeEquation));
    error.SetPayload(kEquationPayload, absl::Cord(bytes));
  }
  return error;
}

std::optional<SizeEquation> missing_equation(const absl::Status& error) {
  const auto payload = error.GetPayload(kEquationPayload);
  if (!payload) return std::nullopt;
  SizeEquation equation;
  std::memcpy(&equation, std::string(*payload).data(), sizeof(SizeEquation));
  return equation;
}

}  // namespace kfuse
