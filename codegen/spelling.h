// How the IR's values and indices are written in CUDA.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/kernel.h"

namespace kfuse {

std::string spell_literal(Scalar value);
std::string spell_cast(DType from, DType to, const std::string& operand);
// `dtype` is the result's, and the operands are names or literals.
std::string spell_call(Primitive primitive, DType dtype, std::span<const std::string> operands);

// The names of one kernel's parameters. They follow from positions in the kernel alone, so equal
// groups of different layers or graphs have the same source.
class Names {
 public:
  Names(std::span<const KernelBuffer> buffers, std::span<const Expr> symbols);

  const std::string& buffer(int position) const { return buffers_[position]; }
  void name_buffer(int position, std::string name) { buffers_[position] = std::move(name); }
  void name_subscript(int variable, std::string name) { subscripts_[variable] = std::move(name); }
  // Of a Division, which then stands for the quotient and the remainder.
  void name_division(const Expr& dividend, const Expr& divisor, std::string name) {
    divisions_[{dividend, divisor}] = std::move(name);
  }
  // An expression over the variables of flatten.h and the named subscripts, of type Index.
  // The parameter that holds a symbol in 64 bits.
  std::string argument(const Atom& symbol) const;
  std::string index(const Expr& expr) const;
  // The same before the loop over a vector's elements, if only its terms use the element.
  std::string index_at_first_element(const Expr& expr) const;
  // That `expr` is at least 0.
  std::string condition(const Expr& expr) const;
  std::string condition(const Guard& guard) const;

 private:
  ptrdiff_t position_of(const Atom& symbol) const;
  std::string atom(const Atom& atom) const;

  std::vector<std::string> buffers_;
  std::vector<int> symbol_ids_;
  std::map<int, std::string> subscripts_;
  absl::flat_hash_map<std::pair<Expr, Expr>, std::string> divisions_;
};

}  // namespace kfuse
