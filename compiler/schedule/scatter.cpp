// The schedule of a part that scatters.
#include "compiler/schedule/loop_facts.h"
#include "compiler/schedule/parts.h"

namespace kfuse {
namespace {

// Atomics take effect in any order. That never shows in integers, or in an extreme.
bool needs_order(const Instruction& scatter, Numerics numerics) {
  return is_float(scatter.dtype) &&
         (scatter.primitive == Primitive::kMul ||
          (scatter.primitive == Primitive::kAdd && numerics == Numerics::kStrict));
}

// The form in which a row is all the updates that could meet, or null if none can. They lie along
// the loops that the scatter's place does not follow.
const Form* by_collisions(const Form& form) {
  return form.rewritten("by collisions", [&]() -> std::optional<FlatPart> {
    Part part = form.part();
    part.loops.reduced = all_loops_of(part) & ~part.body.back().index.variables();
    return part.loops.reduced == 0 ? std::nullopt : std::optional(flatten(part));
  });
}

// The form whose rows a thread takes one each, or null if it takes one vector.
const Form* row_form(const Scatter& schedule, const Form& form) {
  return schedule.method == Scatter::Method::kInOrder ? by_collisions(form) : nullptr;
}

StreamedRows one_thread_a_row(const Scatter& schedule) { return {.team = {1, schedule.threads}}; }

// A thread takes as much as one atomic moves, so that a warp's atomics are coalesced.
int atomic_width(const Form& form, const Target& target) {
  constexpr int kVectorFloats = kVectorBytes / sizeof(float);
  const Instruction& scatter = form.part().body.back();
  const bool has_vector_atomic =
      target.arch >= 90 && scatter.dtype == DType::kF32 && scatter.primitive == Primitive::kAdd &&
      fitting_width(form.flat(), kVectorFloats) == kVectorFloats &&
      form.cut({kVectorFloats}).vectors.placements.back().width == kVectorFloats;
  return has_vector_atomic ? kVectorFloats : 1;
}

}  // namespace

Proposals propose_scatter(const Form& form, const Setting& setting) {
  using enum Scatter::Method;
  const Instruction& last = form.part().body.back();
  if (!last.is_scatter()) return {};
  if (!last.combines()) {
    const int width = fitting_width(form.flat(), preferred_width(form.flat()));
    return {Scatter{setting.threads, width, kStores}};
  }
  if (needs_order(last, setting.numerics)) return {Scatter{setting.threads, 1, kInOrder}};
  return {Scatter{setting.threads, atomic_width(form, setting.target), kAtomics}};
}

Works work_of(const Scatter& schedule, const Form& form, const Setting& setting) {
  const Form* rows = row_form(schedule, form);
  if (rows == nullptr) return {work_of_vectors(form, schedule.threads, schedule.width)};
  return work_of(one_thread_a_row(schedule), *rows,
                 {setting.target, setting.numerics, all_lengths(rows->flat())});
}

PartCodes code_of(const Scatter& schedule, const Form& form, Pointers& pointers) {
  if (const Form* rows = row_form(schedule, form))
    return code_of(one_thread_a_row(schedule), *rows, pointers);
  return one_launch(one_vector_a_thread(form, schedule.threads, schedule.width, pointers,
                                        schedule.method == Scatter::Method::kAtomics));
}

}  // namespace kfuse
