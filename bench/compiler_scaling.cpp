// Times all of the compiler but NVRTC on large graphs of three shapes, to show that it is linear.
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>

#include "bench/graph_maker.h"
#include "kfuse/v1/plan.pb.h"
#include "server/translation.h"
#include "server/worker_heap.h"

namespace kfuse {
namespace {

void chain(GraphMaker& graph, int nodes) {
  std::string x = "x";
  while (graph.size() < nodes) x = graph.node("Tanh", {x});
  graph.output(x);
}

void fan(GraphMaker& graph, int nodes) {
  const std::string hub = graph.node("Erf", {"x"});
  while (graph.size() < nodes)
    graph.output(graph.node("Mul", {hub, graph.constant(graph.size() + 1)}));
}

void diamonds(GraphMaker& graph, int nodes) {
  std::string x = "x";
  while (graph.size() < nodes)
    x = graph.node("Add", {graph.node("Tanh", {x}), graph.node("Erf", {x})});
  graph.output(x);
}

int64_t peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

int measure(std::string_view name, void (*make)(GraphMaker&, int), int nodes) {
  GraphMaker graph;
  make(graph, nodes);
  const int64_t before = peak_kilobytes();
  const auto start = StageTimes::Clock::now();
  StageTimes times;
  const auto translation = Translation::begin(graph.request, 90, times);
  const auto plan = translation.ok() ? translation->draft_plan(times) : translation.status();
  const std::chrono::duration<double, std::micro> time = StageTimes::Clock::now() - start;
  if (!plan.ok()) {
    fmt::print(stderr, "{}\n", plan.status().ToString());
    return 1;
  }
  fmt::print("{:<8} {:>6} nodes {:>5} steps {:>3} kernels {:>5.1f} us and {:.2f} KB a node  {}\n",
             name, nodes, plan->steps_size(), plan->kernels_size(), time.count() / nodes,
             static_cast<double>(peak_kilobytes() - before) / nodes, times.to_string());
  return 0;
}

}  // namespace
}  // namespace kfuse

int main() {
  using namespace kfuse;
  keep_freed_memory();
  for (const auto& [name, make] :
       {std::pair("chain", &chain), {"fan", &fan}, {"diamonds", &diamonds}}) {
    for (const int nodes : {10'000, 100'000}) {
      // In a process of its own, which has its own peak of memory.
      if (fork() == 0) return measure(name, make, nodes);
      if (int status = 0; wait(&status) < 0 || status != 0) return 1;
    }
  }
}
