#include "compiler/fusion/dependences.h"

#include <algorithm>

#include "support/status.h"

namespace kfuse {
namespace {

constexpr size_t kMaxSearchedEdges = 2048;

}  // namespace

Dependences::Dependences(int vertex_count) {
  vertices_.reserve(vertex_count);
  for (int vertex = 0; vertex < vertex_count; ++vertex) vertices_.push_back({vertex, vertex});
}

void Dependences::add_edge(int from, int to) {
  vertices_[from].successors.push_back(to);
  vertices_[to].predecessors.push_back(from);
}

int Dependences::find(int vertex) {
  while (vertices_[vertex].merged_into != vertex) {
    int& parent = vertices_[vertex].merged_into;
    vertex = parent = vertices_[parent].merged_into;
  }
  return vertex;
}

absl::Status Dependences::search(int start, int end, Edges edges, bool may_be_neighbours,
                                 std::vector<int>& reached) {
  const auto [low, high] = std::minmax({rank(start), rank(end)});
  ++searches_;
  size_t searched = 0;
  for (size_t next = 0; next <= reached.size(); ++next) {
    const int from = next == 0 ? start : reached[next - 1];
    searched += (vertices_[from].*edges).size();
    if (searched > kMaxSearchedEdges) {
      return failed_precondition("too much lies between them to rule out a cycle");
    }
    for (const int edge : vertices_[from].*edges) {
      const int to = find(edge);
      if (to == end && from != start) {
        return failed_precondition("one needs the other through a third step");
      }
      if (to == end && !may_be_neighbours) return failed_precondition("one needs the other");
      if (rank(to) <= low || rank(to) >= high) continue;
      if (std::exchange(vertices_[to].last_search, searches_) != searches_) reached.push_back(to);
    }
  }
  return absl::OkStatus();
}

void Dependences::swap_ranks(std::vector<int> earlier, int first, int second,
                             std::vector<int> later) {
  const auto by_rank = [&](int vertex) { return rank(vertex); };
  std::ranges::sort(earlier, {}, by_rank);
  std::ranges::sort(later, {}, by_rank);
  std::vector<int> moved = std::move(earlier);
  moved.insert(moved.end(), {first, second});
  moved.insert(moved.end(), later.begin(), later.end());
  std::vector<int> ranks(moved.size());
  std::ranges::transform(moved, ranks.begin(), by_rank);
  std::ranges::sort(ranks);
  for (size_t k = 0; k < moved.size(); ++k) vertices_[moved[k]].rank = ranks[k];
}

bool Dependences::try_to_order(int from, int to) {
  if (rank(from) > rank(to)) {
    std::vector<int> after;
    std::vector<int> before;
    if (!search(to, from, &Vertex::successors, false, after).ok() ||
        !search(from, to, &Vertex::predecessors, false, before).ok()) {
      return false;
    }
    swap_ranks(std::move(before), from, to, std::move(after));
  }
  add_edge(from, to);
  return true;
}

void Dependences::reorder(std::span<const int> order) {
  for (int k = 0; k < std::ssize(order); ++k) vertices_[order[k]].rank = k;
}

std::vector<int> Dependences::predecessors(int vertex) {
  std::vector<int> found;
  for (const int edge : vertices_[vertex].predecessors) {
    if (find(edge) != vertex) found.push_back(find(edge));
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

absl::Status Dependences::merge(int host, int guest, absl::FunctionRef<absl::Status()> last_check) {
  const auto [first, last] = std::ranges::minmax({host, guest}, {}, [&](int x) { return rank(x); });
  std::vector<int> after;
  std::vector<int> before;
  KFUSE_RETURN_IF_ERROR(search(first, last, &Vertex::successors, true, after));
  KFUSE_RETURN_IF_ERROR(search(last, first, &Vertex::predecessors, true, before));
  KFUSE_RETURN_IF_ERROR(last_check());
  swap_ranks(std::move(before), host, guest, std::move(after));

  vertices_[guest].merged_into = host;
  for (const Edges edges : {&Vertex::successors, &Vertex::predecessors}) {
    std::vector<int>& kept = vertices_[host].*edges;
    std::ranges::copy(std::exchange(vertices_[guest].*edges, {}), std::back_inserter(kept));
  }
  return absl::OkStatus();
}

}  // namespace kfuse
