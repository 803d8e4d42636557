// The schedules that transpose through tiles in shared memory.
#include "compiler/schedule/combining.h"
#include "compiler/schedule/loop_facts.h"
#include "compiler/schedule/teams.h"
#include "compiler/schedule/tile_writer.h"
#include "compiler/schedule/work_counter.h"

namespace kfuse {
namespace {

using enum Instruction::Kind;

const Form* as_transposing(const Form& form) {
  return form.rewritten("transposing", [&] { return flatten_transposing(form.part()); });
}

// Most of a tile's threads must have work, and the crossing accesses must be vectors only across
// rows.
bool can_tile(const Tiles& tiles, const Form& transposing) {
  const FlatPart& flat = transposing.flat();
  if (std::min(estimate(flat.row_length), estimate(flat.row_count)) < side_of(tiles) / 2 ||
      !exact_div(flat.row_length, tiles.width) || !exact_div(flat.row_count, tiles.width)) {
    return false;
  }
  const VectorCode& along = transposing.cut({tiles.width}).vectors;
  const VectorCode& across = transposing.cut({tiles.width, Cut::Kind::kAcross}).vectors;
  return std::ranges::all_of(flat.crossing, [&](int k) {
    return across.is_vectorized(k) && along.placements[k].kind != Placement::kContiguous;
  });
}

// ptxas keeps only a few of a thread's loads in flight, however many come first.
Tiles with_enough_threads(Tiles tiles, const FlatPart& flat, const Setting& setting) {
  constexpr int kBytesAThread = 4 * kVectorBytes;
  int widest = 1;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    if (flat.is_full_size[k] && flat.body[k].kind == kLoad)
      widest = std::max(widest, bytes_of(flat.body[k].dtype));
  }
  if (setting.owns_launch) {
    tiles.threads = power_of_two_for(side_of(tiles) * side_of(tiles) * widest / kBytesAThread,
                                     tiles.threads, kMaxLanes);
  }
  return tiles;
}

std::vector<Tiles> find_tiles(const Form& form, const Setting& setting, int shared_bytes) {
  const Form* transposing = as_transposing(form);
  if (transposing == nullptr) return {};
  for (const int width : {preferred_width(transposing->flat()), 1}) {
    const Tiles tiles = with_enough_threads({setting.threads, width}, transposing->flat(), setting);
    if (shared_bytes_of(tiles, form) > shared_bytes || !can_tile(tiles, *transposing)) continue;
    if (!setting.wants_near_ties || tiles.threads == kMaxLanes) return {tiles};
    return {tiles, Tiles{2 * tiles.threads, width}};
  }
  return {};
}

// Whether each reduction takes all the elements, and only single values depend on one.
bool only_totals(const Form& form) {
  if (!only_reduces_rows(form) || form.part().loops.reduced != all_loops_of(form.part()))
    return false;
  const std::vector<Sweep>& sweeps = form.sweeps(false).list;
  return sweeps.size() == 2 && sweeps.back().along.empty() &&
         form.flat().row_length.range().min > 0 &&
         std::ranges::all_of(form.flat().body, [](const Instruction& x) {
           return x.accumulation == Instruction::Accumulation::kCombined && x.kind != kSubscript &&
                  (x.kind != kStore || x.guard.empty());
         });
}

// The two launches of ReducedTiles.
const Form& without_totals(const Form& form) {
  const Form& transposing = *as_transposing(form);
  return *transposing.rewritten("without totals", [&] {
    FlatPart flat = transposing.flat();
    for (Instruction& x : flat.body) {
      if (is_stored_for_all_rows(x)) x = {.kind = kConstant, .dtype = x.dtype};
    }
    return flat;
  });
}

const Form& totals_of(const Tiles& tiles, const Form& form) {
  const Form& transposing = *as_transposing(form);
  return *transposing.rewritten(numbered("totals", side_of(tiles)), [&] {
    const Expr count = count_tiles(tiles, transposing.flat());
    return combine_partials(transposing.flat(), kReduce, static_cast<int>(form.buffers().size()),
                            {count, 1});
  });
}

Work work_of_tiles(const Tiles& tiles, const Form& transposing) {
  const FlatPart& flat = transposing.flat();
  const Sweeps& sweeps = transposing.sweeps(false);
  const int vectors_a_side = side_of(tiles) / tiles.width;
  WorkCounter counter(transposing, likely(flat.row_length));
  counter.add_along({tiles.width, Cut::Kind::kAcross}, flat.crossing, vectors_a_side);
  std::vector<int> others = sweeps.list.front().before;
  std::ranges::set_difference(sweeps.list.front().along, flat.crossing, std::back_inserter(others));
  counter.add_along({tiles.width}, others, kWarpSize / vectors_a_side);
  Work work = counter.take(static_cast<double>(likely(count_tiles(tiles, flat))), tiles.threads,
                           tiles.width * sweeps.words, 2);
  work.shared_bytes = shared_bytes_in(tiles, flat);
  return work;
}

}  // namespace

int shared_bytes_of(const Tiles& tiles, const Form& form) {
  return shared_bytes_in(tiles, as_transposing(form)->flat());
}

Proposals propose_tiles(const Form& form, const Setting& setting) {
  if (!is_pointwise(form.part())) return {};
  const std::vector<Tiles> found = find_tiles(form, setting, setting.static_shared_bytes);
  return {found.begin(), found.end()};
}

Proposals propose_reduced_tiles(const Form& form, const Setting& setting) {
  constexpr int kBytesForAccumulators = 1 << 10;
  if (!setting.may_add_launches || !only_totals(form)) return {};
  Proposals proposals;
  for (const Tiles& tiles :
       find_tiles(form, setting, setting.static_shared_bytes - kBytesForAccumulators)) {
    proposals.emplace_back(ReducedTiles{tiles, choose_combining(totals_of(tiles, form), setting)});
  }
  return proposals;
}

Works work_of(const Tiles& schedule, const Form& form, const Setting&) {
  return {work_of_tiles(schedule, *as_transposing(form))};
}

Works work_of(const ReducedTiles& schedule, const Form& form, const Setting& setting) {
  Work first = work_of_tiles(schedule.tiles, without_totals(form));
  for (const Instruction& x : form.flat().body) {
    if (x.kind == kReduce)
      first.add({.bytes = bytes_of(x.dtype) * first.blocks, .sectors = first.blocks});
  }
  Works works = {first};
  add_work(schedule.over, totals_of(schedule.tiles, form), setting, works);
  return works;
}

PartCodes code_of(const Tiles& schedule, const Form& form, Pointers& pointers) {
  return one_launch(write_tiles(schedule, *as_transposing(form), pointers));
}

PartCodes code_of(const ReducedTiles& schedule, const Form& form, Pointers& pointers) {
  PartCodes launches = one_launch(write_tiles(schedule.tiles, without_totals(form), pointers));
  add_code(schedule.over, totals_of(schedule.tiles, form), pointers, launches);
  return launches;
}

}  // namespace kfuse
