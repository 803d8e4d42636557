// Bounded integer expressions: the sizes of tensors, and the indices into them.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace kfuse {

// Both ends are included. Arithmetic saturates at +-kUnbounded, which stands for "no bound".
struct Range {
  static constexpr int64_t kUnbounded = int64_t{1} << 62;

  int64_t min = 0;
  int64_t max = 0;

  bool is_bounded() const { return min > -kUnbounded && max < kUnbounded; }
};

// The likely value of a symbol of which nothing is known.
inline constexpr int64_t kTypicalSize = 1024;

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 1;
  absl::InlinedVector<AtomPtr, 2> factors;
};

// A polynomial over atoms, kept in a normal form so that equal ones mostly compare equal. A size
// holds only symbols; an index also holds variables, each of which counts from 0 to its extent.
//
// An immutable value, cheap to copy and safe to share between threads. A constant allocates
// nothing.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // Implicit: sizes are mostly plain numbers.

  static Expr symbol(int id, Range range, int64_t hint = kTypicalSize);
  static Expr variable(int id, const Expr& extent);
  // Builds an atom as it stands. floor_div, mod, min and max simplify first, so prefer them.
  static Expr atom(Atom atom);
  static Expr of(Term term);

  std::optional<int64_t> constant() const;
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  // The atom that this expression consists of, or null.
  const Atom* as_atom() const;

  Range range() const;
  // Bit i is set if variable i occurs.
  uint64_t variables() const;
  // The number of atoms, nested ones included: what it costs to walk or to compute.
  int weight() const;
  size_t hash() const;

  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  // a[0] * b[0] + a[1] * b[1] + ..., which is quicker than those operators are.
  friend Expr dot(std::span<const Expr> a, std::span<const Expr> b);
  friend Expr operator-(const Expr& a) { return a * -1; }
  friend Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }

  // Equality of form: unequal expressions may still always have the same value.
  friend bool operator==(const Expr& a, const Expr& b);
  // An arbitrary order of forms, the same in every process.
  friend std::strong_ordering compare(const Expr& a, const Expr& b);

  template <typename H>
  friend H AbslHashValue(H state, const Expr& expr) {
    return H::combine(std::move(state), expr.hash());
  }

 private:
  struct Polynomial;
  using Terms = absl::InlinedVector<Term, 2>;

  static Expr normalised(int64_t constant, Terms terms);

  int64_t constant_;
  std::shared_ptr<const Polynomial> polynomial_;
};

struct Atom {
  enum class Kind : uint8_t { kSymbol, kVariable, kFloorDiv, kMod, kMin, kMax };

  Kind kind;
  int id = 0;  // A symbol's or a variable's number.
  Expr left;   // A variable's extent, or the first operand.
  Expr right;
  Range range;                  // Given for a symbol, and derived for the others.
  int64_t hint = kTypicalSize;  // A symbol's likely value. No comparison looks at it.
};

std::strong_ordering compare(const Atom& a, const Atom& b);

// For a set such as Expr::variables() gives.
inline bool has_variable(uint64_t variables, int id) { return (variables >> id & 1) != 0; }

Expr dot(std::span<const Expr> a, std::span<const Expr> b);

// Division rounds toward minus infinity. A divisor that may be 0 is taken not to be: it is 0 only
// for a tensor with no elements to index. Evaluated with one anyway, both results are 0.
Expr floor_div(const Expr& dividend, const Expr& divisor);
Expr mod(const Expr& dividend, const Expr& divisor);
Expr ceil_div(const Expr& dividend, const Expr& divisor);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

// The quotient, if the division provably leaves no remainder.
std::optional<Expr> exact_div(const Expr& dividend, const Expr& divisor);
// False means only that no proof was found.
bool provably_nonnegative(const Expr& expr);

// Joins digits that were split apart: d * (x // d) + x % d is x. This is what shows an index to be
// contiguous again after a reshape.
Expr recombine(const Expr& expr);
// Replaces variable i by values[i]. Variables beyond those stay.
Expr substitute(const Expr& expr, std::span<const Expr> values);

int64_t evaluate(const Expr& expr, std::span<const int64_t> symbols,
                 std::span<const int64_t> variables = {});
// These four are for choices that affect speed and memory, never results.
//
// A size with each symbol at its hint. If the hints make it empty, it is the estimate.
int64_t likely(const Expr& size);
// The most that a size can be while no symbol is above its hint or kTypicalSize, whichever is more.
// It is for choices that would cost dearly if a later run were larger than was hinted.
int64_t estimate(const Expr& size);
// An index or a stride, which may be negative, with each symbol at its hint,
int64_t likely_index(const Expr& index, std::span<const int64_t> variables);
// and with none below kTypicalSize.
int64_t estimate_index(const Expr& index, std::span<const int64_t> variables = {});

// Calls `visit` on every atom, outer ones first. A variable's extent is not entered.
void for_each_atom(const Expr& expr, absl::FunctionRef<void(const Atom&)> visit);

// Symbols print as s0, s1, ... and variables as i0, i1, ...
std::string to_string(const Expr& expr);
// Prints a sum in infix form, spelling its atoms with `spell`. Each number stands between `marks`.
std::string format_sum(const Expr& expr, absl::FunctionRef<std::string(const Atom&)> spell,
                       std::string_view marks = "");

}  // namespace kfuse
