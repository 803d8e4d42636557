#include "codegen/statements.h"

#include <algorithm>

#include "codegen/sources.h"

namespace kfuse {

using enum Instruction::Kind;

std::string only_where(std::string_view condition, const std::string& statements) {
  if (condition.empty()) return statements;
  return fill_template("guarded", {{"condition", condition}, {"body", statements}});
}

StatementWriter::StatementWriter(const VectorCode& code, const Sweeps& sweeps, Names names,
                                 std::optional<int> held, std::string_view suffix)
    : code_(code),
      sweeps_(sweeps),
      names_(std::move(names)),
      divisions_(code.body, names_),
      held_(held),
      suffix_(suffix) {
  for (int k = 0; k < std::ssize(code.body); ++k) {
    if (at(k).kind == kSubscript) names_.name_subscript(at(k).variable, value(k));
  }
}

std::string StatementWriter::once_a_row(std::span<const int> instructions,
                                        std::string_view is_writer) const {
  std::string text;
  for (const int k : instructions) {
    if (code_.is_columnwise) {
      if (is_array_by_row(k)) add_line(text, "{} v{}[{}];", type(k), k, code_.width);
    } else if (at(k).kind == kStore) {
      add_line(text, "{}{} = {};", only_if(k, is_writer), element(k), value(at(k).operands[0]));
    } else if (at(k).kind != kConstant) {
      add_line(text, "const {} v{} = {};", type(k), k, expression(k));
    }
  }
  if (code_.is_columnwise) text += loads(instructions) + computations(instructions, "", is_writer);
  return text;
}

std::string StatementWriter::declarations(std::span<const int> instructions) const {
  std::string text;
  if (!held_) return text;
  for (const int k : instructions) {
    if (is_hoisted(k)) {
      add_line(text, "{} x{}{}[{}];", hoisted_type(k), k, suffix_, *held_);
    } else if (sweeps_.is_kept[k] && at(k).kind != kReduceRows) {
      // Lanes past the end of the row take part in a scan too.
      add_line(text, "{} v{}{}[{}]{}{};", type(k), k, suffix_, *held_,
               code_.width > 1 ? fmt::format("[{}]", code_.width) : "",
               at(k).kind == kScan ? " = {}" : "");
    }
  }
  return text;
}

std::string StatementWriter::loads(std::span<const int> instructions,
                                   std::span<const int> stashed) const {
  std::string text;
  for (const int k : instructions) {
    if (!is_hoisted(k)) continue;
    const bool is_stashed = code_.placements[k].stash && std::ranges::count(stashed, k) > 0;
    const bool is_declared = held_ && !code_.placements[k].is_per_row;
    add_line(text, "{}{} = {};", is_declared ? "" : "const " + hoisted_type(k) + " ", hoisted(k),
             is_stashed ? fmt::format("load<{}, {}, false>({})", code_.width, code_.widest(k),
                                      stash_slot(k))
                        : hoisted_expression(k));
  }
  return text;
}

std::string StatementWriter::stashes(std::span<const int> instructions,
                                     std::span<const int> stashed) const {
  std::string text;
  for (const int k : instructions) {
    if (!code_.placements[k].stash || std::ranges::count(stashed, k) > 0) continue;
    add_line(text, "store<{}>({}, {});", widths(code_.widest(k)), stash_slot(k), hoisted(k));
  }
  return text;
}

std::string StatementWriter::computations(std::span<const int> instructions, std::string_view total,
                                          std::string_view is_writer) const {
  std::string before;
  std::string body;
  std::string after;
  std::vector<const Instruction*> in_loop;
  for (const int k : instructions) {
    const Instruction& x = at(k);
    if (is_hoisted(k) || x.kind == kConstant) continue;
    in_loop.push_back(&x);
    const std::string operand = x.operands.empty() ? "" : value(x.operands[0]);
    if (x.kind == kReduce || x.kind == kReduceRows) {
      const std::string sum = x.kind == kReduceRows ? value(k)
                                                    : fmt::format(fmt::runtime(total), k) +
                                                          (code_.is_columnwise ? "[e]" : "");
      if (x.total == Instruction::Total::kCombined) {
        add_line(body, "{} = {};", sum, spell_call(x.primitive, x.dtype, std::array{sum, operand}));
      } else if (code_.is_columnwise || code_.width == 1) {
        add_line(body, "{}.take(filled<1>({}));", sum, operand);
      } else {
        add_line(before, "Vector<{}, {}> y{};", type(k), code_.width, k);
        add_line(body, "y{}[e] = {};", k, operand);
        add_line(after, "{}.take(y{});", sum, k);
      }
    } else if (x.kind == kStore && is_contiguous(k)) {
      add_line(before, "{} y{};", hoisted_type(k), k);
      add_line(body, "y{}[e] = {};", k, operand);
      add_line(after, "{}{}(&{}, y{});", only_if(k, is_writer),
               x.combines() ? "atomic_add_vector"
                            : fmt::format("store<{}>", widths(code_.placements[k].width)),
               element(k), k);
    } else if (x.combines()) {
      add_line(body,
               fmt::runtime(code_.placements[k].is_atomic ? "{0}atomic_{1}(&{2}, {3});"
                                                          : "{0}{2} = {1}({2}, {3});"),
               only_if(k), info(x.primitive).name, element(k), operand);
    } else if (x.kind == kStore) {
      add_line(body, "{}{} = {};", only_if(k, is_writer), element(k), operand);
    } else if (sweeps_.is_kept[k] || is_array_by_row(k)) {
      add_line(body, "{} = {};", value(k), x.kind == kScan ? operand : expression(k));
    } else {
      add_line(body, "const {} v{} = {};", type(k), k, expression(k));
    }
  }
  const auto [divisions, moves] = divisions_.statements(in_loop);
  std::string loop = for_each_element(moves + body);
  if (!divisions.empty())
    loop = fill_template("divided_loop", {{"divisions", divisions}, {"loop", loop}});
  return before + loop + after;
}

std::string StatementWriter::for_each_element(const std::string& statements) const {
  if (code_.width == 1 || statements.empty()) return statements;
  return fill_template("element_loop",
                       {{"width", fmt::to_string(code_.width)}, {"body", statements}});
}

std::string StatementWriter::hoisted_expression(int k) const {
  if (!is_contiguous(k)) return expression(k);
  return guarded(k, fmt::format("load<{}>(&{})", widths(code_.placements[k].width), element(k)),
                 hoisted_type(k));
}

std::string StatementWriter::expression(int k) const {
  const Instruction& x = at(k);
  if (x.is_symbol()) return names_.argument(*x.index.as_atom());
  if (x.kind == kIndex) return names_.index(x.index);
  if (x.kind == kTest) return names_.condition(x.index);
  if (code_.placements[k].is_from_tile) {
    return fmt::format("tile{}.at({}, across)", k, code_.width > 1 ? "along * width + e" : "along");
  }
  if (x.kind == kLoad) return guarded(k, element(k), type(k));
  absl::InlinedVector<std::string, 3> operands;
  for (const int operand : x.operands) operands.push_back(value(operand));
  if (x.kind == kSubscript) {
    return guarded(k, fmt::format("checked_subscript({}, {})", operands[0], names_.index(x.index)),
                   type(k));
  }
  if (x.primitive == Primitive::kCast)
    return spell_cast(at(x.operands[0]).dtype, x.dtype, operands[0]);
  if (x.primitive == Primitive::kBitCast)
    return fmt::format("bit_cast<{}>({})", type(k), operands[0]);
  return spell_call(x.primitive, x.dtype, operands);
}

// How a later instruction refers to this one's value.
std::string StatementWriter::value(int k) const {
  if (at(k).kind == kConstant) return spell_literal(at(k).constant);
  if (is_hoisted(k)) return hoisted(k) + (is_contiguous(k) ? "[e]" : "");
  if (!sweeps_.is_kept[k]) return fmt::format("v{}{}", k, is_array_by_row(k) ? "[e]" : "");
  return fmt::format("v{}{}{}{}", k, suffix_, held_ > 1 ? "[c]" : "[0]",
                     code_.width > 1 ? "[e]" : "");
}

std::string StatementWriter::guarded(int k, const std::string& text,
                                     std::string_view text_type) const {
  if (at(k).guard.empty()) return text;
  return fmt::format("{} ? {} : {}{{}}", names_.condition(at(k).guard), text, text_type);
}

std::string StatementWriter::only_if(int k, std::string_view also) const {
  std::vector<std::string> tests = {std::string(also), names_.condition(at(k).guard)};
  for (size_t n = 1; at(k).is_scatter() && n < at(k).operands.size(); ++n) {
    const Instruction& subscript = at(at(k).operands[n]);
    tests.push_back(fmt::format("u64({}) < u64({})", value(subscript.operands[0]),
                                names_.index(subscript.index)));
  }
  std::erase(tests, "");
  return tests.empty() ? "" : fmt::format("if ({}) ", fmt::join(tests, " && "));
}

std::string StatementWriter::element(int k) const {
  return fmt::format("{}[{}]", names_.buffer(at(k).buffer), names_.index(at(k).index));
}

// The template arguments of a vector load or store.
std::string StatementWriter::widths(int width) const {
  return width == code_.width ? fmt::to_string(width) : fmt::format("{}, {}", code_.width, width);
}

std::string StatementWriter::stash_slot(int k) const {
  return fmt::format("stash<{}>({}) + {} * vector", type(k), *code_.placements[k].stash,
                     code_.width);
}

std::string_view StatementWriter::type(int k) const {
  return at(k).kind == kSubscript ? "Index" : name_of(at(k).dtype);
}

bool StatementWriter::is_hoisted(int k) const {
  return code_.placements[k].kind != Placement::kPerElement && at(k).kind != kStore &&
         at(k).kind != kConstant;
}

// Whether it has a value for each row of a band.
bool StatementWriter::is_array_by_row(int k) const {
  const Instruction::Kind kind = at(k).kind;
  const bool is_per_row = code_.placements[k].is_per_row && kind != kConstant && kind != kStore;
  return code_.is_columnwise && !is_hoisted(k) && (is_per_row || kind == kReduce);
}

std::string StatementWriter::hoisted(int k) const {
  if (!held_ || code_.placements[k].is_per_row) return fmt::format("x{}", k);
  return fmt::format("x{}{}[{}]", k, suffix_, held_ > 1 ? "c" : "0");
}

std::string StatementWriter::hoisted_type(int k) const {
  return is_contiguous(k) ? fmt::format("Vector<{}, {}>", type(k), code_.width)
                          : std::string(type(k));
}

}  // namespace kfuse
