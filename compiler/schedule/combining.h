// The last launch of a schedule whose first leaves partial results in scratch buffers.
#pragma once

#include "compiler/schedule/parts.h"

namespace kfuse {

// The element of a scratch buffer of this shape at which partial result i0 of position i1 lies. The
// two are also a flat part's variables.
Instruction access_to_partials(Instruction::Kind kind, DType dtype, int buffer, const Shape& shape);

// Whether the instruction is a store of what no longer depends on the row.
bool is_stored_for_all_rows(const Instruction& x);

// The part that makes those stores. Each reduction of this kind is instead that of its partial
// results, which lie in the scratch buffers from `first_buffer` on.
FlatPart combine_partials(const FlatPart& flat, Instruction::Kind kind, int first_buffer,
                          const Shape& shape);

CombiningRows choose_combining(const Form& combining, const Setting& setting);
void add_work(const CombiningRows& schedule, const Form& combining, const Setting& setting,
              Works& works);
void add_code(const CombiningRows& schedule, const Form& combining, Pointers& pointers,
              PartCodes& launches);

}  // namespace kfuse
