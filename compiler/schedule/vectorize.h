// Cuts rows into vectors, and finds which accesses are contiguous in them.
#pragma once

#include <optional>
#include <vector>

#include "compiler/schedule/flatten.h"
#include "compiler/schedule/schedule.h"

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
  // For a store of several instructions: an even vector and the next lie side by side, so the
  // neighbouring threads that have them can fill each sector at once.
  bool is_paired = false;
  // For a load that is misaligned, or whose guard differs between its elements: the size of its
  // buffer. It takes the aligned vectors around it that lie in there, and *shifts* them into place.
  std::optional<Expr> shifted_within;
};

// A stretch of each row, cut into equal vectors.
struct VectorCode {
  int width;   // Elements a vector.
  Expr count;  // Vectors.
  // A vector is then one element of each of `width` neighbouring rows, and kRowVariable counts such
  // bands of rows.
  bool is_columnwise = false;
  std::vector<Instruction> body;
  std::vector<Placement> placements;  // One for each instruction of the body.

  // The most elements of a vector that one instruction could move for an access,
  int widest(int access) const;
  // and whether it does.
  bool is_vectorized(int access) const { return placements[access].width == widest(access); }
};

struct CutRows {
  VectorCode vectors;
  // The elements that are in no whole vector, one a vector.
  std::optional<VectorCode> rest;
  // The value of kHeadVariable, if the rows are peeled. That of kCountVariable is `vectors.count`.
  Expr head;
};

// The width of a cut across the rows divides their number. A buffer past `buffers` is scratch.
CutRows vectorize(const FlatPart& flat, std::span<const KernelBuffer> buffers, Cut cut);

// Whether it stores `width` elements for each of a row's `count` vectors, and those of an even
// vector and of the next lie side by side.
bool can_pair(const Instruction& access, int width, const Expr& row, const Expr& count);

// Whether the largest tensor is contiguous along the row, and its alignment is known.
bool can_peel(const FlatPart& flat, std::span<const KernelBuffer> buffers);

// The number of rows, or for a cut across them of bands.
inline Expr bands_of(const FlatPart& flat, Cut cut) {
  return cut.kind == Cut::Kind::kAcross ? floor_div(flat.row_count, cut.width) : flat.row_count;
}

// The width at which every full-size tensor moves 16 bytes at a time, as far as registers allow.
int preferred_width(const FlatPart& flat);

}  // namespace kfuse
