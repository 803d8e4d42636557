// From a group's recipe to the steps that perform it.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/fusion/recipe.h"
#include "compiler/ir/numerics.h"
#include "compiler/program/program.h"
#include "support/stage_times.h"

namespace kfuse {

// Takes the place of choose_schedule(). It returns one of the kernel's candidates().
using ScheduleChooser = std::function<Schedule(const KernelForms&, const Target&, Numerics)>;

// Adds fused steps to a program, which must outlive it. A kernel that comes again, as a model's
// layers do, is scheduled once.
class FusedStepWriter {
 public:
  FusedStepWriter(Program& program, const Target& target, Numerics numerics,
                  ScheduleChooser choose);

  // Adds launches, or for a group that only fills and copies, memsets and memcpys.
  absl::Status add(const Recipe& recipe, StageTimes& times);

 private:
  void add_launches(Kernel kernel);

  Program& program_;
  Target target_;
  Numerics numerics_;
  ScheduleChooser choose_;
  absl::flat_hash_map<NodeId, NodeId> aliases_;
  // The buffers of these kernels name no nodes.
  absl::flat_hash_map<Kernel, std::shared_ptr<const ScheduledKernel>> scheduled_;
};

}  // namespace kfuse
