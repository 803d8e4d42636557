#include "compiler/explain/estimates.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>

namespace kfuse {
namespace {

std::vector<std::string> lines_of(const Schedule& schedule) {
  return absl::StrSplit(to_string(schedule), '\n', absl::SkipEmpty());
}

// A candidate differs from the chosen schedule in one variant. Only the one that runs is priced.
std::string list_others(const KernelForms& kernel, const Schedule& chosen,
                        const CompileOptions& options) {
  const size_t variant = likely_variant(kernel, chosen);
  const std::string taken = lines_of(chosen)[variant];
  std::string text;
  for (const Schedule& other : candidates(kernel, options.target, options.numerics)) {
    const std::string line = lines_of(other)[variant];
    if (line == taken) continue;
    text += fmt::format("{}: an estimated {:.1f} us in all\n", line,
                        estimate_ns(kernel, other, options.target) / 1e3);
  }
  return text;
}

}  // namespace

LaunchEstimate explain_estimate(const Graph& graph, const Recipe& recipe, const Launch& launch,
                                const CompileOptions& options) {
  const Kernel kernel = *replay(graph, recipe);
  const KernelForms forms(kernel);
  const Schedule& schedule = launch.kernel->schedule;
  const std::vector<Estimate> launches = estimate_launches(forms, schedule, options.target);
  if (launch.position >= std::ssize(launches)) return {"no blocks at the likely sizes\n"};
  const auto& [work, waves, ns] = launches[launch.position];
  return {fmt::format("{:.1f} us, from {:.0f} bytes in {:.0f} sectors, {:.0f} instructions, and "
                      "{:.0f} blocks in {:.1f} waves\n",
                      ns / 1e3, work.bytes, work.sectors, work.instructions, work.blocks, waves),
          launch.position == 0 ? list_others(forms, schedule, options) : ""};
}

}  // namespace kfuse
