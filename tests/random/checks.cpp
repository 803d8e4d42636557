#include "tests/random/checks.h"

#include <fmt/ranges.h>

#include <cmath>

#include "clients/runtime/tensor_run.h"
#include "codegen/plan_writer.h"
#include "compiler/reference/evaluate.h"
#include "compiler/reference/expect.h"
#include "support/status.h"
#include "tests/codegen/simulate.h"
#include "tests/random/bounds.h"

namespace kfuse::testing {
namespace {

// `host` is the host's outputs for the graph. Bounds are slow to find, and always permit those.
absl::Status check_outputs(const std::vector<Tensor>& outputs, const std::vector<Tensor>& host,
                           const Graph& graph, const Run& run, Latitude latitude, Tally& tally) {
  if (outputs == host) {
    for (const Tensor& output : outputs) tally.equal += output.element_count();
    return absl::OkStatus();
  }
  const std::vector<Bounds> bounds = find_bounds(graph, run, latitude);
  KFUSE_RETURN_IF_ERROR(check_within(outputs, bounds));
  for (size_t n = 0; n < bounds.size(); ++n) {
    for (int64_t k = 0; k < std::ssize(bounds[n]); ++k) {
      const bool is_equal = Bound::of(host[n].at(k)).permits(outputs[n].at(k));
      ++(is_equal ? tally.equal : bounds[n][k].is_anything() ? tally.unbounded : tally.bounded);
    }
  }
  return absl::OkStatus();
}

Latitude latitude_of(std::string_view pass, Numerics numerics) {
  if (pass != "widen arithmetic" && pass != "relax") return Latitude::kReordered;
  // In float32, a function of a 16-bit float is rounded twice.
  return numerics == Numerics::kStrict ? Latitude::kStrict : Latitude::kRelaxed;
}

absl::Status check_each_pass(const Trace& trace, Numerics numerics, const Run& run, Tally& tally) {
  const Graph* before = &trace.passes.front().result;
  KFUSE_ASSIGN_OR_RETURN(auto host, evaluate_graph(*before, run.inputs, run.symbols));
  for (const auto& [name, after] : trace.passes) {
    if (before->nodes == after.nodes && to_string(*before) == to_string(after)) continue;
    auto outputs = evaluate_graph(after, run.inputs, run.symbols);
    const absl::Status status = outputs.ok() ? check_outputs(*outputs, host, *before, run,
                                                             latitude_of(name, numerics), tally)
                                             : outputs.status();
    if (!status.ok()) {
      return internal_error("after {}, {}\n{}", name, message_of(status), to_string(after));
    }
    before = &after;
    host = *std::move(outputs);
  }
  return absl::OkStatus();
}

// The bounds of `kfuse run --check` must never blame a kernel that the intervals permit.
absl::Status check_error_bounds(const std::vector<Tensor>& outputs, const Graph& graph,
                                const Run& run) {
  // An index that is computed from floats may leave its range in float64.
  const auto expected = expect_outputs(graph, run.inputs, run.symbols);
  if (!expected.ok())
    return absl::IsOutOfRange(expected.status()) ? absl::OkStatus() : expected.status();
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Tensor& truth = (*expected)[n].truth;
    const Tensor& bounds = *(*expected)[n].error_bounds;
    for (int64_t k = 0, count = truth.element_count(); k < count; ++k) {
      const double actual = outputs[n].at(k).real();
      const double exact = truth.at(k).real();
      const double bound = bounds.at(k).real();
      const bool is_same = actual == exact || (std::isnan(actual) && std::isnan(exact));
      if (!is_same && !std::isinf(bound) && !(std::fabs(actual - exact) <= bound)) {
        return failed_precondition("element {} of output {} is {}, further than {} from {}", k, n,
                                   actual, bound, exact);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status check_run(const Trial& trial, const Graph& lowered, const CompiledGraph& compiled,
                       const Run& run, Tally& tally) {
  runtime::Simulation simulation{.options = {.seed = 11}};
  KFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                         runtime::run_on_tensors(*runtime::open_sim_device(), compiled.plan,
                                                 run.inputs, {run.symbols, &simulation}));
  KFUSE_RETURN_IF_ERROR(check_error_bounds(outputs, trial.graph, run));
  const auto check = [&](const Graph& graph, Latitude latitude, Tally& counted) -> absl::Status {
    KFUSE_ASSIGN_OR_RETURN(const auto host, evaluate_graph(graph, run.inputs, run.symbols));
    return check_outputs(outputs, host, graph, run, latitude, counted);
  };
  if (trial.options.numerics == Numerics::kStrict)
    return check(trial.graph, Latitude::kStrict, tally);
  KFUSE_RETURN_IF_ERROR(check(trial.graph, Latitude::kRelaxed, tally));
  Tally ignored;
  return with_context(check(lowered, Latitude::kOnline, ignored), "by the graph after the passes");
}

}  // namespace

absl::Status check_passes(const Trial& trial, Tally& tally) {
  StageTimes times;
  Trace trace;
  KFUSE_ASSIGN_OR_RETURN(const Program program, compile(trial.graph, trial.options, times, &trace));
  tally.kernels += write_plan(program, trial.options.target.arch).kernels_size();
  for (const Run& run : trial.runs) {
    KFUSE_RETURN_IF_ERROR(with_context(check_each_pass(trace, trial.options.numerics, run, tally),
                                       fmt::format("with symbols {}", run.symbols)));
  }
  return absl::OkStatus();
}

absl::Status check_kernels(const Trial& trial, Tally& tally) {
  const auto& [graph, options, runs] = trial;
  StageTimes times;
  Trace trace;
  KFUSE_RETURN_IF_ERROR(compile(graph, options, times, &trace).status());
  KFUSE_ASSIGN_OR_RETURN(const CompiledGraph compiled, try_compile_for_sim(graph, options));
  tally.kernels += std::ssize(compiled.plan->kernels);
  for (const Run& run : runs) {
    const absl::Status status = check_run(trial, trace.passes.back().result, compiled, run, tally);
    if (status.ok()) continue;
    return internal_error("on sim, with symbols {}: {}\n{}", run.symbols, message_of(status),
                          compiled.schedules);
  }
  return absl::OkStatus();
}

}  // namespace kfuse::testing
