// The schedule that gives each thread one vector.
#include "compiler/schedule/rewrites.h"
#include "compiler/schedule/vector_writer.h"
#include "compiler/schedule/work_counter.h"

namespace kfuse {
namespace {

const Form* with_paired_halves(const Form& form) {
  return form.rewritten("paired", [&]() -> std::optional<FlatPart> {
    const std::optional<Part> paired = pair_halves(form.part());
    return paired ? std::optional(flatten(*paired)) : std::nullopt;
  });
}

const Form* form_for(const Pointwise& schedule, const Form& form) {
  return schedule.pairs_halves ? with_paired_halves(form) : &form;
}

}  // namespace

Proposals propose_pointwise(const Form& form, const Setting& setting) {
  if (!is_pointwise(form.part())) return {};
  Pointwise best{setting.threads, 1, with_paired_halves(form) != nullptr};
  const FlatPart& flat = form_for(best, form)->flat();
  best.width = fitting_width(flat, preferred_width(flat));
  Proposals proposals = {best};
  if (setting.wants_near_ties) {
    proposals.emplace_back(Pointwise{2 * best.threads, best.width, best.pairs_halves});
    if (best.width > 1)
      proposals.emplace_back(Pointwise{best.threads, best.width / 2, best.pairs_halves});
  }
  return proposals;
}

Work work_of_vectors(const Form& form, int threads, int width) {
  const int64_t length = likely(form.flat().row_length);
  const int64_t busy_threads = length / width + length % width;
  const Sweeps& sweeps = form.sweeps(false);
  WorkCounter counter(form, length);
  counter.add_once_a_row({width}, sweeps.list.front().before, static_cast<double>(busy_threads), 1);
  counter.add_along({width}, sweeps.list.front().along, 1);
  return counter.take(static_cast<double>(divide_up(busy_threads, threads)), threads,
                      width * sweeps.words, form.flat().has(Instruction::Kind::kSubscript) ? 2 : 1);
}

Works work_of(const Pointwise& schedule, const Form& form, const Setting&) {
  return {work_of_vectors(*form_for(schedule, form), schedule.threads, schedule.width)};
}

PartCode one_vector_a_thread(const Form& form, int threads, int width, const Pointers& pointers,
                             bool is_atomic) {
  using code::Expression;
  const CutRows& rows = form.cut({width});
  const Sweeps& sweeps = form.sweeps(false);
  const auto run = [&](const VectorCode& vectors) {
    return VectorWriter(vectors, sweeps, pointers, {.is_atomic = is_atomic})
        .whole_sweep(sweeps.list.front());
  };
  const Expression vector = "vector";
  const Expression vectors = code::index(rows.vectors.count);
  code::Block body = code::sequence(code::constant(
      "Index", "vector", Expression("block") * threads + Expression("Index")("threadIdx.x")));
  // Then only the grid tells the count, and kernels that differ in nothing else share a binary.
  const bool fills_last_block = !rows.rest && exact_div(rows.vectors.count, threads);
  body += fills_last_block ? run(rows.vectors)
                           : code::only_where({vector < vectors}, run(rows.vectors));
  if (rows.rest) {
    const code::Condition is_left_over = {vector >= 0, vector < code::index(rows.rest->count)};
    body += code::sequence(
        code::Comment{"The elements after the last whole vector, one a thread."},
        code::constant("Index", "left_over", vector - vectors),
        code::scoped(code::sequence(code::constant("Index", "vector", "left_over"),
                                    code::only_where(is_left_over, run(*rows.rest)))));
  }
  const Expr busy_threads = rows.vectors.count + (rows.rest ? rows.rest->count : 0);
  return {.body = std::move(body),
          .threads = threads,
          .blocks = ceil_div(busy_threads, threads),
          .extents = {busy_threads},
          .safe_overwrites = find_safe_overwrites(
              rows, sweeps.list, {.has_one_thread = busy_threads == 1 && width == 1})};
}

PartCodes code_of(const Pointwise& schedule, const Form& form, Pointers& pointers) {
  return one_launch(
      one_vector_a_thread(*form_for(schedule, form), schedule.threads, schedule.width, pointers));
}

}  // namespace kfuse
