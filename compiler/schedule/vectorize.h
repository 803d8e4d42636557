// Cuts rows into vectors, and finds which accesses are contiguous in them.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/flatten.h"

namespace kfuse {

// How and when an instruction runs.
struct Placement {
  enum Kind : uint8_t {
    kPerElement,
    // These two run before the loop over a vector's elements, or for a store after it.
    kPerVector,   // A load, or part of the address of one, that is the same for all elements.
    kContiguous,  // An access. `index` is that of the first element, and the others follow it.
  };

  Kind kind = kPerElement;
  int width = 1;  // For kContiguous: the elements that alignment lets one instruction move.
  bool is_per_row = false;
  // For a load: it is made from a tile in shared memory.
  bool is_from_tile = false;
  // For a scatter: other threads may update the same element.
  bool is_atomic = false;
  // For a load that several sweeps make: where the first leaves the row in shared memory, in bytes.
  std::optional<int> stash;
};

// A stretch of each row, cut into equal vectors.
struct VectorCode {
  int width;   // Elements a vector.
  Expr count;  // Vectors.
  // A vector is then one element of each of `width` neighbouring rows, and kRowVariable counts such
  // bands of rows.
  bool is_columnwise = false;
  std::vector<Instruction> body;
  std::vector<Placement> placements;  // One an instruction.

  // The most elements of a vector that one instruction could move for an access,
  int widest(int access) const;
  // and whether it does.
  bool is_vectorized(int access) const { return placements[access].width == widest(access); }
};

// All the whole vectors, from the start of each row.
VectorCode whole_vectors(const FlatPart& flat, std::span<const KernelBuffer> buffers, int width);
// The elements after those, one a vector.
VectorCode left_over(const FlatPart& flat, std::span<const KernelBuffer> buffers, int width);

// `width` divides the number of rows.
VectorCode columnwise(const FlatPart& flat, std::span<const KernelBuffer> buffers, int width);

// Rows that start anywhere, cut where the largest tensor is aligned.
struct PeeledRows {
  Expr head;  // The value of kHeadVariable. That of kCountVariable is `aligned.count`.
  VectorCode aligned;
  VectorCode edges;  // The elements before and after, one a vector.
};

// Nothing if that tensor is not contiguous along the row, or its alignment is unknown.
std::optional<PeeledRows> peel(const FlatPart& flat, std::span<const KernelBuffer> buffers,
                               int width);

// The width at which every full-size tensor moves 16 bytes at a time, as far as registers allow.
int preferred_width(const FlatPart& flat);

}  // namespace kfuse
