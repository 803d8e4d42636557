// Divides a part into sweeps: passes along the row, each of which needs the reductions and scans of
// those before it. Softmax has three: the maximum, the sum, and the quotients.
#pragma once

#include <vector>

#include "compiler/schedule/flatten.h"

namespace kfuse {

// Instructions are named by their positions, and listed in order.
struct Sweep {
  // The instructions that run once a row, before the pass.
  std::vector<int> before;
  // The instructions for each element. A last sweep that only finishes the row has none.
  std::vector<int> along;
};

struct Sweeps {
  std::vector<Sweep> list;
  // The stores of what was reduced over the rows, which run after the last row.
  std::vector<int> after_rows;
  // For each instruction, whether its value stays in registers for a later sweep.
  std::vector<bool> is_kept;
  // The most bytes of registers that one element occupies in any sweep, temporaries aside,
  int bytes = 0;
  int words = 0;  // and those in whole registers.
};

// With `may_keep`, an element's value is computed in the first sweep that needs it. Without, it is
// loaded and computed again in each.
Sweeps plan_sweeps(const FlatPart& flat, bool may_keep);

}  // namespace kfuse
