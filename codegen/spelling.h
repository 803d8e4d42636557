// How the expressions of a function are written in CUDA.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/schedule/apply.h"

namespace kfuse {

// Stands before and after each constant that could as well be an argument: an index's digits, or a
// float's with their `f`.
inline constexpr std::string_view kPassableMark = "\1";

// The names of the parameters follow from their positions alone, so equal groups of different
// layers or graphs have the same source.
class Speller {
 public:
  Speller(std::span<const LaunchCode::Use> buffers, std::span<const Overwrite> overwrites,
          std::span<const Expr> symbols);

  std::string operator()(const code::Expression& expression) const;

 private:
  struct Spelling;

  Spelling spell(const code::Expression& expression) const;
  Spelling spell_primitive(const code::Expression::Node& node) const;
  Spelling spell_factor(const code::Expression& operand) const;
  Spelling spell_index(const Expr& index, const code::Bindings* bindings,
                       std::string_view marks) const;
  std::string spell_atom(const Atom& atom, const code::Bindings* bindings) const;
  std::string spell_list(std::span<const code::Expression> items) const;
  ptrdiff_t position_of(const Atom& symbol) const;

  std::map<int, std::string> buffers_;
  std::vector<int> symbol_ids_;
};

}  // namespace kfuse
