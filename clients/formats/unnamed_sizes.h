// Finds which of a model's unknown sizes are equal, where its format cannot say.
#pragma once

#include "kfuse/v1/graph.pb.h"

namespace kfuse::formats {

// Takes a graph whose symbols stand only as whole sizes of its inputs. Wherever an op needs one to
// be another symbol or a number, that takes its place. This only narrows the shapes that the graph
// accepts, so it changes no result. Any other fault is left for the server to report.
void identify_unnamed_sizes(v1::Graph& graph);

}  // namespace kfuse::formats
