#include "codegen/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kfuse {
namespace {

// C++'s, from the tightest.
enum class Precedence : uint8_t {
  kPostfix,
  kPrefix,
  kProduct,
  kSum,
  kOrder,
  kEquality,
  kAnd,
  kOr,
  kChoice
};

Precedence precedence_of(std::string_view sign) {
  using enum Precedence;
  if (sign == "*" || sign == "/" || sign == "%") return kProduct;
  if (sign == "+" || sign == "-") return kSum;
  if (sign == "==") return kEquality;
  if (sign == "&&") return kAnd;
  return sign == "||" ? kOr : kOrder;
}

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

}  // namespace

struct Speller::Spelling {
  std::string text;
  Precedence precedence = Precedence::kPostfix;

  // As an operand that must bind at least as tightly as `needed`.
  std::string within(Precedence needed) && {
    return precedence <= needed ? std::move(text) : "(" + text + ")";
  }

  static Spelling infix(Spelling a, std::string_view sign, Spelling b) {
    const Precedence own = precedence_of(sign);
    const auto tighter = static_cast<Precedence>(static_cast<int>(own) - 1);
    return {fmt::format("{} {} {}", std::move(a).within(own), sign, std::move(b).within(tighter)),
            own};
  }
};

Speller::Speller(std::span<const LaunchCode::Use> buffers, std::span<const Overwrite> overwrites,
                 std::span<const Expr> symbols) {
  int inputs = 0;
  int outputs = 0;
  for (const LaunchCode::Use& use : buffers) {
    buffers_[use.buffer] =
        use.is_written ? fmt::format("out{}", outputs++) : fmt::format("in{}", inputs++);
  }
  for (const auto& [written, read] : overwrites)
    buffers_[buffers[read].buffer] = buffers_[buffers[written].buffer];
  for (const Expr& symbol : symbols) symbol_ids_.push_back(symbol.as_atom()->id);
}

std::string Speller::operator()(const code::Expression& expression) const {
  return spell(expression).text;
}

Speller::Spelling Speller::spell(const code::Expression& expression) const {
  using enum code::Expression::Kind;
  const code::Expression::Node& x = *expression;
  const auto first = [&] { return spell(x.operands[0]).within(Precedence::kPostfix); };
  const auto rest = [&] { return spell_list(std::span(x.operands).subspan(1)); };
  switch (x.kind) {
    case kName: return {x.text};
    case kLiteral: return {spell_literal(x.literal), Precedence::kPrefix};
    case kNumber: return {x.text, Precedence::kPrefix};
    case kIndex: return spell_index(x.index, x.bindings.get(), kPassableMark);
    case kArgument: return {fmt::format("symbol{}", position_of(*x.index.as_atom()))};
    case kBuffer: return {buffers_.at(x.buffer)};
    case kPrimitive: return spell_primitive(x);
    case kOperator: return Spelling::infix(spell(x.operands[0]), x.text, spell(x.operands[1]));
    case kCall: return {first() + "(" + rest() + ")"};
    case kInstance: return {first() + "<" + rest() + ">"};
    case kBraces: return {first() + "{" + rest() + "}"};
    case kElement: return {first() + "[" + rest() + "]"};
    case kMember: return {first() + "." + x.text};
    case kScope: return {first() + "::" + x.text};
    case kAddress: return {"&" + first(), Precedence::kPrefix};
    case kPointer: return {x.text + first() + "*"};
    case kChoice:
      return {fmt::format("{} ? {} : {}", spell(x.operands[0]).within(Precedence::kOr),
                          (*this)(x.operands[1]), (*this)(x.operands[2])),
              Precedence::kChoice};
    case kCombiner: return {fmt::format("[]({0} a, {0} b) {{ return {1}; }}", first(), rest())};
  }
  return {};
}

Speller::Spelling Speller::spell_primitive(const code::Expression::Node& node) const {
  using enum Primitive;
  // Integers need their helpers, in order to wrap.
  constexpr std::pair<Primitive, std::string_view> kOperators[] = {
      {kAdd, "+"}, {kSub, "-"}, {kMul, "*"}, {kDiv, "/"}};
  for (const auto& [primitive, sign] : kOperators) {
    if (node.primitive == primitive && is_float(node.dtype))
      return Spelling::infix(spell_factor(node.operands[0]), sign, spell_factor(node.operands[1]));
  }
  if (node.primitive == kFma) {
    return {fmt::format("fma({}, {}, {})", spell_factor(node.operands[0]).text,
                        spell_factor(node.operands[1]).text, spell_factor(node.operands[2]).text)};
  }
  if (node.primitive == kCast) {
    return {spell_cast(node.operand_dtype, node.dtype,
                       spell(node.operands[0]).within(Precedence::kPrefix)),
            Precedence::kPrefix};
  }
  const std::string operands = spell_list(node.operands);
  return {node.primitive == kBitCast
              ? fmt::format("bit_cast<{}>({})", name_of(node.dtype), operands)
              : fmt::format("{}({})", info(node.primitive).name, operands)};
}

// Arithmetic takes an operand from the arguments as fast as from the instruction.
Speller::Spelling Speller::spell_factor(const code::Expression& operand) const {
  Spelling spelling = spell(operand);
  if (operand->kind == code::Expression::Kind::kLiteral &&
      operand->literal.dtype() == DType::kF32 && std::isfinite(operand->literal.real())) {
    spelling.text = fmt::format("{0}{1}{0}", kPassableMark, spelling.text);
  }
  return spelling;
}

Speller::Spelling Speller::spell_index(const Expr& index, const code::Bindings* bindings,
                                       std::string_view marks) const {
  const bool is_sum = index.terms().size() + (index.constant_term() != 0 ? 1 : 0) > 1;
  return {format_sum(
              index, [&](const Atom& atom) { return spell_atom(atom, bindings); }, marks),
          is_sum                                           ? Precedence::kSum
          : index.constant() || index.as_atom() != nullptr ? Precedence::kPrefix
                                                           : Precedence::kProduct};
}

std::string Speller::spell_atom(const Atom& atom, const code::Bindings* bindings) const {
  const auto call = [&](std::string_view function) {
    // Only a division by a constant is a multiplication.
    const bool divides = atom.kind == Atom::Kind::kFloorDiv || atom.kind == Atom::Kind::kMod;
    return fmt::format("{}({}, {})", function, spell_index(atom.left, bindings, kPassableMark).text,
                       spell_index(atom.right, bindings, divides ? "" : kPassableMark).text);
  };
  const auto divided = [&](const char* member, const char* cheap, const char* general) {
    if (bindings != nullptr) {
      const auto named = bindings->divisions.find({atom.left, atom.right});
      if (named != bindings->divisions.end()) return named->second + "." + member;
    }
    // The cheap forms have no answer for a divisor of 0, which a size of 0 can meet outside any
    // loop.
    const int least_divisor = atom.left.variables() == 0 ? 1 : 0;
    return call(atom.left.range().min >= 0 && atom.right.range().min >= least_divisor ? cheap
                                                                                      : general);
  };
  switch (atom.kind) {
    case Atom::Kind::kSymbol: return fmt::format("s{}", position_of(atom));
    case Atom::Kind::kVariable:
      return spell(bindings->variables.at(atom.id)).within(Precedence::kPrefix);
    case Atom::Kind::kFloorDiv: return divided("quotient", "udiv", "floor_div<Index>");
    case Atom::Kind::kMod: return divided("remainder", "umod", "floor_mod");
    case Atom::Kind::kMin: return call("minimum<Index>");
    case Atom::Kind::kMax: return call("maximum<Index>");
  }
  return {};
}

std::string Speller::spell_list(std::span<const code::Expression> items) const {
  std::string text;
  for (const code::Expression& item : items) {
    if (&item != items.data()) text += ", ";
    text += (*this)(item);
  }
  return text;
}

ptrdiff_t Speller::position_of(const Atom& symbol) const {
  return std::ranges::find(symbol_ids_, symbol.id) - symbol_ids_.begin();
}

}  // namespace kfuse
