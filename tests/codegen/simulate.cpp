#include "tests/codegen/simulate.h"

#include "clients/runtime/tensor_run.h"
#include "codegen/kernel_binary.h"
#include "codegen/plan_writer.h"
#include "compiler/reference/evaluate.h"
#include "compiler/reference/expect.h"
#include "compiler/schedule/candidates.h"
#include "proto/plan_format.h"
#include "support/matches.h"
#include "tests/testing.h"

namespace kfuse::testing {

absl::StatusOr<CompiledGraph> try_compile_for_sim(const Graph& graph,
                                                  const CompileOptions& options) {
  const Target& target = options.target;
  static const absl::StatusOr<Nvrtc> kNvrtc = Nvrtc::load(default_nvrtc_path());
  KFUSE_RETURN_IF_ERROR(kNvrtc.status());
  StageTimes times;
  KFUSE_ASSIGN_OR_RETURN(const Program program, compile(graph, options, times));
  v1::Plan plan = write_plan(program, target.arch);
  CompiledGraph compiled{graph};
  for (const Step& step : program.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    ++compiled.launches;
    if (launch->position == 0) compiled.schedules += to_string(launch->kernel->schedule);
  }
  for (v1::Kernel& kernel : *plan.mutable_kernels()) {
    const absl::StatusOr<KernelBinary> binary =
        compile_kernel(*kNvrtc, kernel.source(), target.arch);
    if (!binary.ok()) return with_context(binary.status(), kernel.source());
    kernel.set_ptx(binary->ptx);
    kernel.set_cubin(binary->cubin);
    compiled.source += kernel.source();
    compiled.spill_bytes += binary->spill_bytes;
  }
  KFUSE_ASSIGN_OR_RETURN(compiled.plan, runtime::Plan::open(seal_plan(plan)));
  return compiled;
}

CompiledGraph compile_for_sim(const Graph& graph, const Target& target, Numerics numerics) {
  INFO(to_string(graph));
  return value_of(try_compile_for_sim(graph, {numerics, target}));
}

CompiledGraph compile_with_schedule(const Graph& graph, std::string_view words, int arch) {
  CompileOptions options{.target = {.arch = arch}};
  options.choose = [&](const KernelForms& kernel, const Target& target, Numerics numerics) {
    const std::vector<Schedule> all = candidates(kernel, target, numerics);
    const auto found = std::ranges::find_if(
        all, [&](const Schedule& x) { return to_string(x).find(words) != std::string::npos; });
    INFO(words << " is not proposed beside " << to_string(all.front()));
    REQUIRE(found != all.end());
    return *found;
  };
  return value_of(try_compile_for_sim(graph, options));
}

std::vector<Tensor> random_inputs(const Graph& graph, std::span<const int64_t> symbols) {
  std::mt19937_64 random(7);
  std::normal_distribution<double> normal;
  std::vector<Tensor> inputs;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Input>()) break;
    std::vector<int64_t> shape;
    for (const Expr& size : node.type.shape) shape.push_back(evaluate(size, symbols));
    Tensor& tensor = inputs.emplace_back(Tensor::zeros(node.type.dtype, shape));
    for (int64_t k = 0; k < tensor.element_count(); ++k) {
      tensor.set(k, is_float(tensor.dtype) ? Scalar::from_real(tensor.dtype, normal(random))
                                           : Scalar::from_bits(tensor.dtype, random()));
    }
  }
  return inputs;
}

SimulatedRun simulate(const CompiledGraph& compiled, std::span<const Tensor> inputs,
                      uint64_t seed) {
  runtime::Simulation simulation{.options = {.seed = seed}};
  SimulatedRun run{value_of(runtime::run_on_tensors(*runtime::open_sim_device(), compiled.plan,
                                                    inputs, {.simulation = &simulation}))};
  for (const auto id : compiled.plan->inputs) run.input_traffic.push_back(simulation.traffic[id]);
  for (const auto id : compiled.plan->outputs) run.output_traffic.push_back(simulation.traffic[id]);
  run.counters = simulation.counters;
  return run;
}

SimulatedRun check_against_host(const CompiledGraph& compiled, std::span<const Tensor> inputs) {
  INFO(to_string(compiled.graph) << compiled.schedules << compiled.source);
  SimulatedRun run = simulate(compiled, inputs);
  const auto expected =
      value_of(expect_outputs(compiled.graph, inputs, bind_symbols(compiled.graph, inputs)));
  for (size_t k = 0; k < run.outputs.size(); ++k) {
    INFO("output " << k);
    require_ok(check_matches(run.outputs[k], expected[k]));
  }
  return run;
}

SimulatedRun check_against_host(const CompiledGraph& compiled) {
  return check_against_host(compiled, random_inputs(compiled.graph));
}

}  // namespace kfuse::testing
