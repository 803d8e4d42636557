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

FusedStepWriter::FusedStepWriter(Program& program, const Target& target, Numerics numerics,
                                 ScheduleChooser choose)
    : program_(program),
      target_(target),
      numerics_(numerics),
      choose_(std::move(choose)),
      aliases_(find_aliased_outputs(program.graph)) {}

absl::Status FusedStepWriter::add(const Recipe& recipe, StageTimes& times) {
  absl::StatusOr<Kernel> kernel = replay(program_.graph, recipe);
  if (!kernel.ok()) {
    return internal_error("a recipe does not replay: {}", message_of(kernel.status()));
  }
  times.lap("replay");
  // Only a kernel may write to an input.
  const auto is_aliased = [&](const KernelBuffer& x) {
    return x.is_written && aliases_.contains(x.node);
  };
  const bool stays_a_kernel =
      kernel->parts.size() > 1 || std::ranges::any_of(kernel->buffers, is_aliased);
  if (const auto transfers = stays_a_kernel ? std::nullopt : as_transfers(*kernel)) {
    for (const Transfer& transfer : *transfers) program_.steps.push_back(transfer_step(transfer));
  } else {
    add_launches(*std::move(kernel));
  }
  times.lap("schedule");
  return absl::OkStatus();
}

void FusedStepWriter::add_launches(Kernel kernel) {
  std::vector<BufferId> buffers = take_nodes(kernel);
  auto& [nameless, scheduled] = *scheduled_.try_emplace(std::move(kernel)).first;
  if (scheduled == nullptr) {
    const KernelForms forms(nameless);
    Schedule schedule = choose_(forms, target_, numerics_);
    KernelCode code = apply_schedule(forms, schedule);
    scheduled = std::make_shared<const ScheduledKernel>(
        ScheduledKernel{std::move(schedule), std::move(code), buffers});
  }
  for (const Type& type : scheduled->code.scratch) {
    buffers.push_back(program_.buffer_count());
    program_.scratch.push_back(type);
  }
  for (int position = 0; position < std::ssize(scheduled->code.launches); ++position) {
    Launch launch{scheduled, position};
    for (const LaunchCode::Use& use : launch.code().buffers)
      launch.buffers.push_back(buffers[use.buffer]);
    program_.steps.push_back({std::move(launch)});
  }
}

}  // namespace kfuse
