// Writes the launch in which each block takes a tile.
#pragma once

#include "compiler/schedule/vector_writer.h"

namespace kfuse {

// All three take a part that flatten_transposing() gave.
Expr count_tiles(const Tiles& tiles, const FlatPart& flat);
int shared_bytes_in(const Tiles& tiles, const FlatPart& flat);
// It runs the first sweep. Each reduction gets a scratch buffer, with an element for each tile.
PartCode write_tiles(const Tiles& tiles, const Form& transposing, Pointers& pointers);

}  // namespace kfuse
