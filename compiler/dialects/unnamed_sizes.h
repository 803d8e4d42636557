// Finds which of a graph's symbols are equal, where the model's format cannot say.
#pragma once

#include <absl/status/status.h>

namespace kfuse {

namespace v1 {
class Graph;
}

// Does nothing unless the graph has `unnamed_sizes`. Wherever an op then needs a symbol to be
// another or a number, that takes its place, and the symbol is removed. This only narrows the
// shapes that the graph accepts, so it changes no result.
//
// Fails if such a symbol stands elsewhere than as a whole size of an input. Any other fault is left
// for the compile to report. It converts the graph once for each symbol that it removes.
absl::Status unify_unnamed_sizes(v1::Graph& graph);

}  // namespace kfuse
