// The machinery that passes share: rebuilding a graph node by node, and applying rules as it grows.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/ir/graph.h"

namespace kfuse {

// Copies `graph` in order. `emit` is given each node with its operands already in the new graph,
// and its old id; it returns the node that stands for it.
Graph rebuild(const Graph& graph, absl::FunctionRef<NodeId(GraphWriter&, Node, NodeId)> emit);

// For each node, whether a last-place error in it stays a last-place error in the outputs: it
// reaches no comparison, no floor, no cast to an integer, no external op that may be one, and no
// root or logarithm whose operand it could take below zero. Only such a node may be rounded
// otherwise than as written, and not one that is marked to be.
std::vector<bool> find_tolerant_nodes(const Graph& graph);

// compose(), unless the map would grow too heavy: reshapes between transposes double it.
std::optional<IndexMap> compose_within_limit(const IndexMap& map, std::span<const Expr> at);

class Rewriter;

// A guarded equation: returns a node equal to the given one, or nothing if it does not apply.
struct Rule {
  enum Kind : uint8_t {
    kExact,     // The same bits, for NaN, the infinities and -0.0 too.
    kRounding,  // The same but for rounding.
    // The same to 17 bits, for a value that is rounded to a 16-bit float before its error can grow.
    kShort,
  };

  std::string_view equation;
  Kind kind;
  std::optional<NodeId> (*apply)(Rewriter& rewriter, const Node& node);
};

// The rules of simplify(), and those of relax().
std::span<const Rule> exact_rules();
std::span<const Rule> rounding_rules();

// The one driver of rules. A node's operands are rewritten before it, and whatever a rule emits is
// rewritten in turn, to a bounded depth. So one walk is enough. Rules must make progress.
class Rewriter {
 public:
  static Graph run(const Graph& graph, std::span<const Rule> rules);

  // For rules. emit() invalidates references into graph().
  const Graph& graph() const { return writer_->graph(); }
  const Node& operand(const Node& node, int position) const {
    return graph()[node.operands[position]];
  }
  bool has_one_use(NodeId id) const { return id < std::ssize(uses_) && uses_[id] == 1; }
  NodeId emit(Node node);

 private:
  explicit Rewriter(std::span<const Rule> rules) : rules_(rules) {}

  std::span<const Rule> rules_;
  GraphWriter* writer_ = nullptr;
  std::vector<int> uses_;  // For each new node, the uses of the old nodes that it stands for.
  Rule::Kind allowed_ = Rule::kExact;  // And the kinds before it.
  bool keeps_as_written_ = false;      // What stands for a marked node is marked.
  int depth_ = 0;                      // How deeply emit() has called itself.
};

}  // namespace kfuse
