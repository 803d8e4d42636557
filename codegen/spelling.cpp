#include "codegen/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/schedule/flatten.h"

namespace kfuse {

std::string spell_literal(Scalar value) {
  const DType dtype = value.dtype();
  if (dtype == DType::kBool) return value.to_string();
  if (is_narrow_float(dtype)) {
    return fmt::format("{}{{0x{:0{}x}}}", name_of(dtype), value.bits(), 2 * bytes_of(dtype));
  }
  if (is_integer(dtype)) {
    const bool fits_int = Scalar::from_integer(DType::kI32, value.integer()).cast(dtype) == value &&
                          std::fabs(value.real()) < 0x1p31;
    return fits_int ? fmt::format("{}({})", name_of(dtype), value.integer())
                    : fmt::format("{}({:#x})", name_of(dtype), value.bits());
  }
  const bool is_single = dtype == DType::kF32;
  if (!std::isfinite(value.real())) {
    return fmt::format("{}({:#x})", is_single ? "__uint_as_float" : "__longlong_as_double",
                       value.bits());
  }
  // The shortest digits that read back as the same value.
  const std::string digits = value.to_string();
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0" : "") +
         (is_single ? "f" : "");
}

std::string spell_cast(DType from, DType to, const std::string& operand) {
  if (is_narrow_float(from)) return spell_cast(DType::kF32, to, fmt::format("f32({})", operand));
  if (from == to) return operand;
  if (is_narrow_float(to)) {
    const bool is_exact = is_lossless_cast(from, DType::kF32);
    return fmt::format("to_{}({})", name_of(to),
                       is_exact ? operand : fmt::format("round_to_odd({})", operand));
  }
  if (is_float(from) && is_integer(to))
    return fmt::format("to_integer<{}>({})", name_of(to), operand);
  return fmt::format("{}({})", name_of(to), operand);
}

std::string spell_call(Primitive primitive, DType dtype, std::span<const std::string> operands) {
  using enum Primitive;
  // Integers need their helpers, in order to wrap.
  constexpr std::pair<Primitive, char> kOperators[] = {
      {kAdd, '+'}, {kSub, '-'}, {kMul, '*'}, {kDiv, '/'}};
  for (const auto& [spelt, sign] : kOperators) {
    if (primitive == spelt && is_float(dtype))
      return fmt::format("{} {} {}", operands[0], sign, operands[1]);
  }
  return fmt::format("{}({})", info(primitive).name, fmt::join(operands, ", "));
}

Names::Names(std::span<const KernelBuffer> buffers, std::span<const Expr> symbols) {
  int inputs = 0;
  int outputs = 0;
  for (const KernelBuffer& buffer : buffers) {
    buffers_.push_back(buffer.is_written ? fmt::format("out{}", outputs++)
                                         : fmt::format("in{}", inputs++));
  }
  for (size_t k = 0; k < buffers.size(); ++k) {
    if (buffers[k].overwritten_by) buffers_[k] = buffers_[*buffers[k].overwritten_by];
  }
  for (const Expr& symbol : symbols) symbol_ids_.push_back(symbol.as_atom()->id);
}

ptrdiff_t Names::position_of(const Atom& symbol) const {
  return std::ranges::find(symbol_ids_, symbol.id) - symbol_ids_.begin();
}

std::string Names::argument(const Atom& symbol) const {
  return fmt::format("symbol{}", position_of(symbol));
}

std::string Names::index(const Expr& expr) const {
  return format_sum(expr, [&](const Atom& part) { return atom(part); });
}

std::string Names::index_at_first_element(const Expr& expr) const {
  Expr rest = expr;
  for (const Term& term : expr.terms()) {
    const Atom& first = *term.factors.front();
    if (first.kind == Atom::Kind::kVariable && first.id == kElementVariable)
      rest += -Expr::of(term);
  }
  return index(rest);
}

std::string Names::condition(const Expr& expr) const {
  const Expr varying = expr - expr.constant_term();
  if (expr.terms().empty() || expr.terms().front().coefficient > 0) {
    return fmt::format("{} >= {}", index(varying), -expr.constant_term());
  }
  return fmt::format("{} <= {}", index(-varying), expr.constant_term());
}

std::string Names::condition(const Guard& guard) const {
  std::string all;
  for (const Expr& expr : guard) all += (all.empty() ? "" : " && ") + condition(expr);
  return all;
}

std::string Names::atom(const Atom& atom) const {
  constexpr std::array kVariables = {"row", "vector", "e", "head", "vectors"};
  // The cheap forms have no answer for a divisor of 0, which a size of 0 can meet outside any loop.
  const bool is_unsigned =
      atom.left.range().min >= 0 && atom.right.range().min >= (atom.left.variables() == 0 ? 1 : 0);
  const auto call = [&](std::string_view function) {
    return fmt::format("{}({}, {})", function, index(atom.left), index(atom.right));
  };
  const auto divided = [&](std::string_view member, std::string_view function) {
    const auto named = divisions_.find({atom.left, atom.right});
    return named == divisions_.end() ? call(function) : fmt::format("{}.{}", named->second, member);
  };
  switch (atom.kind) {
    case Atom::Kind::kSymbol: return fmt::format("s{}", position_of(atom));
    case Atom::Kind::kVariable:
      return atom.id < kFirstSubscript ? kVariables[atom.id] : subscripts_.at(atom.id);
    case Atom::Kind::kFloorDiv:
      return divided("quotient", is_unsigned ? "udiv" : "floor_div<Index>");
    case Atom::Kind::kMod: return divided("remainder", is_unsigned ? "umod" : "floor_mod");
    case Atom::Kind::kMin: return call("minimum<Index>");
    case Atom::Kind::kMax: return call("maximum<Index>");
  }
  return {};
}

}  // namespace kfuse
