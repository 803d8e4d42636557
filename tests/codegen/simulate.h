// Takes a graph the whole way, without a server: to CUDA, to PTX, and through the simulator.
#pragma once

#include <random>
#include <vector>

#include "clients/runtime/sim_device.h"
#include "compiler/pipeline.h"

namespace kfuse::testing {

struct CompiledGraph {
  Graph graph;
  std::shared_ptr<const runtime::Plan> plan;
  std::string source;     // Of all its kernels.
  std::string schedules;  // In words.
  int launches = 0;
  int spill_bytes = 0;

  bool uses(std::string_view schedule) const {
    return schedules.find(schedule) != std::string::npos;
  }
  bool mentions(std::string_view code) const { return source.find(code) != std::string::npos; }
};

struct SimulatedRun {
  std::vector<Tensor> outputs;
  std::vector<sim::Traffic> input_traffic;
  std::vector<sim::Traffic> output_traffic;
  sim::Counters counters;
};

absl::StatusOr<CompiledGraph> try_compile_for_sim(const Graph& graph,
                                                  const CompileOptions& options);
// The same, where an error fails the test.
CompiledGraph compile_for_sim(const Graph& graph, const Target& target,
                              Numerics numerics = Numerics::kDefault);
inline CompiledGraph compile_for_sim(const Graph& graph, int arch = 90,
                                     Numerics numerics = Numerics::kDefault) {
  return compile_for_sim(graph, Target{.arch = arch}, numerics);
}

// Each kernel takes the first of its candidates whose text has these words, and must have one.
CompiledGraph compile_with_schedule(const Graph& graph, std::string_view words, int arch = 90);

// Normal floats, and integers over their whole range.
std::vector<Tensor> random_inputs(const Graph& graph, std::span<const int64_t> symbols = {});

// Blocks and warps run in a random order.
SimulatedRun simulate(const CompiledGraph& compiled, std::span<const Tensor> inputs,
                      uint64_t seed = 11);

// Simulates, and checks that each output matches the reference evaluator's.
SimulatedRun check_against_host(const CompiledGraph& compiled, std::span<const Tensor> inputs);
// The same, on random inputs.
SimulatedRun check_against_host(const CompiledGraph& compiled);

}  // namespace kfuse::testing
