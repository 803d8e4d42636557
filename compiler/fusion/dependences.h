// The order that groups and external steps must keep, maintained as groups merge.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <span>
#include <vector>

namespace kfuse {

// A directed acyclic graph whose vertices can be merged, with a topological order that is mended
// locally after each merge, in the manner of Pearce and Kelly. For one thread.
class Dependences {
 public:
  // The first order is 0, 1, 2, ...
  explicit Dependences(int vertex_count);

  // Only before the first merge, and with from < to.
  void add_edge(int from, int to);

  // The vertex that `vertex` has been merged into, or itself.
  int find(int vertex);

  // Merges `guest` into `host`, unless a path between them leads through a third vertex. The search
  // for one is bounded, which keeps planning linear; if it gives up, the merge is refused too.
  // `last_check` is asked only about a merge that would otherwise be made.
  absl::Status merge(int host, int guest, absl::FunctionRef<absl::Status()> last_check);
  // Adds an edge at any time, unless it would close a cycle or the search for one gives up.
  bool try_to_order(int from, int to);
  // Starts from another topological order of the vertices that have edges.
  void reorder(std::span<const int> order);

  // These two take a vertex that find() returns. Lower ranks run first.
  int rank(int vertex) const { return vertices_[vertex].rank; }
  // The vertices that it needs, without repeats.
  std::vector<int> predecessors(int vertex);

 private:
  struct Vertex {
    int merged_into;
    int rank;
    int last_search = 0;
    std::vector<int> successors;
    std::vector<int> predecessors;
  };
  using Edges = std::vector<int> Vertex::*;

  // Collects what can be reached from `start` without passing the rank of `end`.
  absl::Status search(int start, int end, Edges edges, bool may_be_neighbours,
                      std::vector<int>& reached);

  // Shares the ranks of these vertices out again, in this order. Each list keeps its own order.
  void swap_ranks(std::vector<int> earlier, int first, int second, std::vector<int> later);

  std::vector<Vertex> vertices_;
  int searches_ = 0;
};

}  // namespace kfuse
