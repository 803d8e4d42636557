// Writes the graph of a host step into a plan.
#pragma once

#include "compiler/ir/graph.h"
#include "kfuse/v1/plan.pb.h"

namespace kfuse {

// Fills in all but the operands and the results. `graph` is one that the host can evaluate.
void write_host_graph(const Graph& graph, v1::Host& message);

}  // namespace kfuse
