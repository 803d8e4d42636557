// A choice among an op's implementations, with what each was estimated to cost.
#pragma once

#include <string>
#include <vector>

#include "compiler/ir/contraction.h"

namespace kfuse {

struct Offer : Implementation {
  double run_ns = 0;
  // What it adds to the ops around it: casts, copies, and values that go through memory.
  double neighbours_ns = 0;

  double total_ns() const { return run_ns + neighbours_ns; }
};

struct Decision {
  std::string description;    // Names the framework's op.
  std::vector<Offer> offers;  // By rising price, so the first is taken.
};

// The op, and a line for each offer.
std::string to_string(const Decision& decision);

}  // namespace kfuse
