// Flattens a part's loops into rows.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/kernel.h"

namespace kfuse {

// The variables of scheduled code, beside the subscripts.
inline constexpr int kRowVariable = 0;
inline constexpr int kVectorVariable = 1;   // Within the row.
inline constexpr int kElementVariable = 2;  // Within the vector.
// The elements before a peeled row's first aligned vector, and the number of those vectors.
inline constexpr int kHeadVariable = 3;
inline constexpr int kCountVariable = 4;

// A part's instructions with just two loops, over rows and over the elements of one. A part with no
// reduction is one long row. The loops were ordered to walk the largest tensor in sequence.
struct FlatPart {
  Expr row_count;
  Expr row_length;
  // Over kRowVariable, and kVectorVariable, which here counts elements.
  std::vector<Instruction> body;
  // For each instruction: whether it runs for each element rather than once a row,
  std::vector<bool> varies;
  // and whether it is an access that meets a new element in every iteration.
  std::vector<bool> is_full_size;
  // The access to the largest tensor.
  int leader = 0;
  // Whether its neighbouring elements are mostly in different rows, as a column's are.
  bool is_strided = false;
  // The loads that are contiguous from row to row. Only flatten_transposing() finds them.
  std::vector<int> crossing;

  bool has(Instruction::Kind kind) const;
};

FlatPart flatten(const Part& part);

// For a pointwise part whose loads and stores are contiguous along different loops. Its largest
// store is then contiguous along the rows.
std::optional<FlatPart> flatten_transposing(const Part& part);

}  // namespace kfuse
