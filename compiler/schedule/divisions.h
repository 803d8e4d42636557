// Keeps divisions by a symbolic size out of the loop over a vector's elements.
//
// A coordinate is a quotient or a remainder of a position that grows by at most 1 from one element
// to the next. So it is found once a vector, and then counted on with a carry.
#pragma once

#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/schedule/code.h"

namespace kfuse {

class RunningDivisions {
 public:
  // Finds those in the instructions, and gives each a name in `bindings`.
  RunningDivisions(std::span<const Instruction> body,
                   const std::shared_ptr<code::Bindings>& bindings);

  struct Statements {
    code::Block before_loop;
    code::Block each_element;
  };
  // For a loop that runs these instructions of the body.
  Statements statements(std::span<const Instruction* const> instructions) const;

 private:
  struct Division {
    Expr dividend;
    Expr divisor;
    Statements statements;
  };

  void add(const Atom& atom, const std::shared_ptr<code::Bindings>& bindings);
  bool grows_by_at_most_one(const Expr& expr) const;
  int position_of(const Atom& atom) const;

  // Each follows those that its dividend uses.
  std::vector<Division> divisions_;
};

}  // namespace kfuse
