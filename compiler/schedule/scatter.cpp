// The schedules of a part that scatters.
#include "compiler/schedule/parts.h"

namespace kfuse {
namespace {

// Atomics take effect in any order. That never shows in integers, or in an extreme.
bool needs_order(const Instruction& scatter, Numerics numerics) {
  return is_float(scatter.dtype) &&
         (scatter.primitive == Primitive::kMul ||
          (scatter.primitive == Primitive::kAdd && numerics == Numerics::kStrict));
}

// The loops that the scatter's place does not follow: only along these can two updates meet.
uint64_t colliding_loops(const Part& part) {
  return all_loops_of(part) & ~part.body.back().index.variables();
}

// One thread makes all the updates that could meet, one after another.
ScheduledPart schedule_in_order(Part part, const PartContext& context) {
  part.loops.reduced = colliding_loops(part);
  const FlatPart flat = flatten(part);
  if (part.loops.reduced == 0) return schedule_vectors(flat, 1, context);
  return {.schedule = RowSchedule{.row_count = flat.row_count, .rows_per_block = context.threads},
          .vectors = whole_vectors(flat, context.buffers, 1),
          .sweeps = plan_sweeps(flat, false),
          .threads = context.threads,
          .blocks = ceil_div(flat.row_count, context.threads)};
}

// A thread takes as much as one atomic moves, so that a warp's atomics are coalesced.
ScheduledPart schedule_atomics(const Part& part, const PartContext& context) {
  constexpr int kVectorFloats = kVectorBytes / sizeof(float);
  const Instruction& scatter = part.body.back();
  const bool has_vector_atomic = context.options.target.arch >= 90 &&
                                 scatter.dtype == DType::kF32 &&
                                 scatter.primitive == Primitive::kAdd;
  const FlatPart flat = flatten(part);
  ScheduledPart scheduled = schedule_vectors(flat, has_vector_atomic ? kVectorFloats : 1, context);
  if (scheduled.vectors.width > 1 && scheduled.vectors.placements.back().width < kVectorFloats) {
    scheduled = schedule_vectors(flat, 1, context);
  }
  scheduled.vectors.placements.back().is_atomic = true;
  if (scheduled.rest) scheduled.rest->placements.back().is_atomic = true;
  return scheduled;
}

}  // namespace

ScheduledPart schedule_scatter(const Part& part, const PartContext& context) {
  if (!part.body.back().combines()) {
    const FlatPart flat = flatten(part);
    return schedule_vectors(flat, preferred_width(flat), context);
  }
  return needs_order(part.body.back(), context.options.numerics) ? schedule_in_order(part, context)
                                                                 : schedule_atomics(part, context);
}

}  // namespace kfuse
