#include "compiler/program/fused_steps.h"

#include <algorithm>

#include "compiler/schedule/transfers.h"
#include "support/status.h"

namespace kfuse {
namespace {

Step transfer_step(const Transfer& transfer) {
  if (const auto* fill = std::get_if<Transfer::Fill>(&transfer.from)) {
    return {Memset{transfer.destination, fill->pattern, fill->pattern_bytes,
                   floor_div(transfer.bytes, fill->pattern_bytes)}};
  }
  const auto& copy = std::get<Transfer::Copy>(transfer.from);
  return {Memcpy{transfer.destination, copy.source, copy.offset, transfer.bytes}};
}

}  // namespace

absl::StatusOr<std::vector<Step>> fused_steps(Graph& graph, const Recipe& recipe,
                                              const absl::flat_hash_map<NodeId, NodeId>& heirs,
                                              const Target& target, Numerics numerics,
                                              StageTimes& times) {
  const absl::StatusOr<Kernel> kernel = replay(graph, recipe);
  if (!kernel.ok()) {
    return internal_error("a recipe does not replay: {}", message_of(kernel.status()));
  }
  times.lap("replay");
  std::vector<Step> steps;
  const auto is_heir = [&](const KernelBuffer& x) {
    return x.is_written && heirs.contains(x.node);
  };
  const bool stays_a_kernel =
      kernel->parts.size() > 1 || std::ranges::any_of(kernel->buffers, is_heir);
  if (const auto transfers = stays_a_kernel ? std::nullopt : as_transfers(*kernel)) {
    for (const Transfer& transfer : *transfers) steps.push_back(transfer_step(transfer));
  } else {
    Schedule schedule = schedule_kernel(*kernel, {target, numerics, graph.size()});
    for (const Type& type : schedule.scratch) {
      graph.nodes.push_back({op::Store{{row_major_strides(type.shape)}}, type});
    }
    for (auto& variants : schedule.launches) steps.push_back({Launch{std::move(variants)}});
  }
  times.lap("schedule");
  return steps;
}

}  // namespace kfuse
