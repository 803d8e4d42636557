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

Pointwise with_widest_vectors(const Form& form, const Setting& setting) {
  Pointwise schedule{setting.threads, 1, with_paired_halves(form) != nullptr};
  const FlatPart& flat = form_for(schedule, form)->flat();
  schedule.width = fitting_width(flat, preferred_width(flat));
  return schedule;
}

}  // namespace

bool moves_whole_vectors(const Form& form) {
  const FlatPart& flat = form.flat();
  const VectorCode& code = form.cut({fitting_width(flat, preferred_width(flat))}).vectors;
  for (int k = 0; k < std::ssize(code.body); ++k) {
    if (code.body[k].accesses_memory() && code.placements[k].kind != Placement::kPerVector &&
        flat.varies[k] && (!code.is_vectorized(k) || code.placements[k].shifted_within)) {
      return false;
    }
  }
  return true;
}

Proposals propose_pointwise(const Form& form, const Setting& setting) {
  if (!is_pointwise(form.part())) return {};
  const Pointwise widest = with_widest_vectors(form, setting);
  if (!setting.wants_near_ties) return {widest};
  return {widest, Pointwise{2 * widest.threads, widest.width, widest.pairs_halves}};
}

// With narrower vectors, the single elements that a warp accesses lie closer together.
Proposals propose_narrow_pointwise(const Form& form, const Setting& setting) {
  if (!is_pointwise(form.part())) return {};
  Pointwise narrow = with_widest_vectors(form, setting);
  int halvings = setting.wants_near_ties ? 1 : 0;
  if (!moves_whole_vectors(*form_for(narrow, form))) halvings = 2;
  Proposals proposals;
  for (; halvings > 0 && narrow.width > 1; --halvings) {
    narrow.width /= 2;
    proposals.emplace_back(narrow);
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

PartCode for_each_thread(const Expr& count, int threads, code::Block body) {
  using code::Expression;
  // Then only the grid tells the count, and kernels that differ in nothing else share a binary.
  const bool fills_last_block = exact_div(count, threads).has_value();
  if (!fills_last_block)
    body = code::only_where({Expression("vector") < code::index(count)}, std::move(body));
  const Expression position = Expression("block") * threads + Expression("Index")("threadIdx.x");
  return {.body = code::sequence(code::constant("Index", "vector", position), std::move(body)),
          .threads = threads,
          .blocks = ceil_div(count, threads),
          .extents = {count}};
}

PartCode one_vector_a_thread(const Form& form, int threads, int width, const Pointers& pointers,
                             bool is_atomic) {
  const CutRows& rows = form.cut({width});
  const Sweeps& sweeps = form.sweeps(false);
  const auto run = [&](const VectorCode& vectors) {
    return VectorWriter(vectors, sweeps, pointers, {.is_atomic = is_atomic})
        .whole_sweep(sweeps.list.front());
  };
  code::Block body = run(rows.vectors);
  Expr busy_threads = rows.vectors.count;
  if (rows.rest) {
    const code::Expression vector = "vector";
    const code::Expression vectors = code::index(rows.vectors.count);
    code::Block rest =
        code::sequence(code::Comment{"The elements after the last whole vector, one a thread."},
                       code::constant("Index", "left_over", vector - vectors),
                       code::scoped(code::sequence(code::constant("Index", "vector", "left_over"),
                                                   run(*rows.rest))));
    body = code::sequence(code::Branch{vector < vectors, std::move(body), std::move(rest)});
    busy_threads += rows.rest->count;
  }
  PartCode part = for_each_thread(busy_threads, threads, std::move(body));
  part.safe_overwrites =
      find_safe_overwrites(rows, sweeps.list, {.has_one_thread = busy_threads == 1 && width == 1});
  return part;
}

PartCodes code_of(const Pointwise& schedule, const Form& form, Pointers& pointers) {
  return one_launch(
      one_vector_a_thread(*form_for(schedule, form), schedule.threads, schedule.width, pointers));
}

}  // namespace kfuse
