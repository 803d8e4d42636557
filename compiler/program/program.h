// What the compiler makes of a graph: steps in order, and a place for every buffer.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <variant>
#include <vector>

#include "compiler/ir/window.h"
#include "compiler/schedule/schedule.h"

namespace kfuse {

// Buffers are named by the nodes whose values they hold.

// One generated kernel, in variants that use the same buffers. The first whose guard holds runs.
struct Launch {
  std::vector<ScheduledKernel> variants;
};

struct Memset {
  NodeId destination;
  uint32_t pattern;
  int pattern_bytes;
  Expr count;
};

struct Memcpy {
  NodeId destination;
  NodeId source;
  Expr source_offset;  // In bytes.
  Expr bytes;
};

// The framework's, or a builtin.
struct ExternalStep {
  NodeId node;
  std::vector<Window> operands;  // One for each of the node's.
  std::vector<NodeId> results;
};

struct Step {
  std::variant<Launch, Memset, Memcpy, ExternalStep> action;
  // As in plan.proto. Each of these buffers is its own home.
  std::vector<NodeId> acquires;
  std::vector<NodeId> frees;
  std::vector<NodeId> releases;
};

// When a run holds most, at typical sizes.
struct Peak {
  int step = 0;
  std::vector<NodeId> buffers;  // Each is its own home.
};

struct Program {
  Graph graph;
  std::vector<Step> steps;
  // For each buffer that lies in the memory of another: that one, its *home*.
  absl::flat_hash_map<NodeId, NodeId> homes;
  // In bytes, for each home that is neither given nor an output.
  absl::flat_hash_map<NodeId, Expr> workspace_offsets;
  Expr workspace_bytes;
  // The start of the workspace, which holds the buffers that no step acquires.
  Expr lasting_workspace_bytes;
  // The start of that, which is cuBLAS's own if any step calls it.
  int64_t scratch_bytes = 0;
  Peak peak;

  NodeId home_of(NodeId id) const {
    const auto found = homes.find(id);
    return found == homes.end() ? id : found->second;
  }
};

// Those that it reads or writes, perhaps with repeats.
std::vector<NodeId> buffers_of(const Step& step);
Expr buffer_bytes(const Node& node);

// Whether the framework allocates the node's buffer.
bool is_frameworks_result(const Graph& graph, NodeId id);

// Lets kernels write over what they read for the last time, and fills in the homes: a heir takes
// the place of its input, and any other large result that of a buffer which dies.
void write_in_place(Program& program, const Target& target);

// Fills in the rest. Buffers whose lifetimes do not meet share bytes of the workspace.
void plan_memory(Program& program, const Target& target);

}  // namespace kfuse
