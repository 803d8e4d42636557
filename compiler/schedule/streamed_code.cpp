// The code of rows that each sweep loads again.
#include <absl/container/flat_hash_set.h>

#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

using code::Assignment;
using code::Block;
using code::Expression;
using code::sequence;

// A lane adds up so many vectors apart, before it adds them to its accumulator. A band's vector has
// only one term for each.
int run_vectors(Cut cut) { return cut.kind == Cut::Kind::kAcross ? 256 : 32; }

// The scratch buffers of one reduction of a split row.
struct Partials {
  int pieces;
  std::optional<int> combined;  // Its values, once a launch has combined the pieces.
};

// Writes one launch.
class StreamWriter {
 public:
  // `partials` has an entry for each reduction of a split row.
  StreamWriter(const StreamedRows& schedule, const Form& form, int blocks_per_row,
               const std::map<int, Partials>& partials, const Pointers& pointers)
      : schedule_(schedule),
        form_(form),
        blocks_per_row_(blocks_per_row),
        partials_(partials),
        pointers_(pointers),
        team_(form,
              {.team = schedule.team,
               .cut = schedule.cut,
               .held = schedule.in_flight,
               .may_keep = false,
               .blocks_per_row = blocks_per_row},
              pointers) {}

  // Combines the pieces of the sweep's reductions, and leaves each in its `combined` buffer.
  PartCode write_combination(const Sweep& sweep) && {
    const Sweep reducing{.along = team_.all(Instruction::Kind::kReduce, sweep)};
    Block stores;
    for (const int k : reducing.along)
      stores += Assignment{combined(k, true), team_.of_row("v", k)};
    Block body = sequence(team_.begin(reducing), read_pieces(reducing), team_.end(reducing),
                          code::only_where(is_writer(), team_.for_each_row(std::move(stores))));
    return finish(std::move(body), {});
  }

  // Of a split row, all the sweeps but the last have run in earlier launches.
  PartCode write(std::span<const Sweep> sweeps) && {
    Block body;
    for (const Sweep& sweep : sweeps) {
      body += sequence(code::Comment{}, team_.begin(sweep));
      if (sweep.along.empty()) continue;
      if (schedule_.pieces == 1) {
        body += sequence(stream(sweep), team_.end(sweep));
      } else if (&sweep == &sweeps.back()) {
        body += stream(sweep);
        for (const int k : team_.accumulating(sweep)) body += write_piece(k);
      } else if (partials_.at(sweep.along.front()).combined) {
        for (const int k : sweep.along) body += team_.define(k, {}, combined(k, false));
      } else {
        body += sequence(read_pieces(sweep), team_.end(sweep));
      }
    }
    return finish(std::move(body), sweeps);
  }

 private:
  PartCode finish(Block body, std::span<const Sweep> sweeps) const {
    PartCode part = team_.part(std::move(body), sweeps);
    part.extents.push_back(team_.code().count + (run_vectors(schedule_.cut) + 1) *
                                                    schedule_.team.lanes * blocks_per_row_);
    if (schedule_.pieces > 1)
      part.extents.push_back(team_.row_count() * schedule_.pieces * schedule_.cut.width);
    for (const int load : schedule_.stashed) part.dynamic_shared_bytes += room_for(load);
    part.needs_registers = has_many_accumulators(form_.flat(), schedule_.cut);
    return part;
  }

  int room_for(int load) const {
    return static_cast<int>(stash_bytes(team_.code().body[load], schedule_.stashed_length));
  }

  Block stream(const Sweep& sweep) {
    const int run = run_vectors(schedule_.cut);
    const bool is_one_run =
        team_.accumulating(sweep).empty() ||
        team_.code().count.range().max <= int64_t{run} * schedule_.team.lanes * blocks_per_row_;
    Block vectors = is_one_run ? batches(sweep, "lane", "vectors", "accumulator")
                               : in_runs(sweep, Expression(run) * "lanes");
    return sequence(std::move(vectors), team_.sweep_edges(sweep));
  }

  Block in_runs(const Sweep& sweep, const Expression& run_length) {
    Block run = sequence(code::constant(
        "Index", "end",
        Expression("minimum").of("Index")(Expression("start") + run_length, "vectors")));
    Block accumulation;
    for (const int k : team_.accumulating(sweep)) {
      const Expression accumulator = team_.of_row("accumulator", k);
      run += team_.declare("partial", k);
      accumulation +=
          Assignment{accumulator, team_.combined(k, accumulator, team_.of_row("partial", k))};
    }
    run += batches(sweep, "start", "end", "partial");
    run += team_.for_each_row(std::move(accumulation));
    return sequence(
        code::Comment{"In runs that are summed apart, so that rounding errors grow slowly."},
        code::Loop{"Index", "start", "lane", Expression("start") < "vectors", run_length,
                   std::move(run)});
  }

  // The loop over a lane's vectors, of which it loads several at a time.
  Block batches(const Sweep& sweep, const Expression& begin, const Expression& end,
                std::string_view accumulators) {
    const VectorWriter& vectors = team_.vectors();
    Block batch = sequence(vectors.declarations(sweep.along),
                           team_.for_each_held("first", false, vectors.loads(sweep.along)));
    Block computations = stash(sweep);
    computations += vectors.computations(
        sweep.along, [&](int k) -> Expression { return numbered(accumulators, k); });
    batch += team_.for_each_held("first", false, std::move(computations));
    return sequence(code::Loop{"Index", "first", begin, Expression("first") < end,
                               Expression(schedule_.in_flight) * "lanes", std::move(batch),
                               code::Loop::Unrolling::kNone});
  }

  // Leaves in shared memory what this sweep is the first to load, where the later ones then find
  // it. Each lane reads back only what it wrote, so no barrier is needed.
  Block stash(const Sweep& sweep) {
    VectorWriter& vectors = team_.vectors();
    const int width = schedule_.cut.width;
    Block stores;
    int offset = 0;
    for (const int load : schedule_.stashed) {
      const Expression slot = Expression("stash").of(team_.code().body[load].dtype)(offset) +
                              Expression(width) * "vector";
      offset += room_for(load);
      if (!std::ranges::binary_search(sweep.along, load) || !is_stashed_.insert(load).second)
        continue;
      const int widest = team_.code().widest(load);
      stores += code::Effect{vectors.mover("store", widest)(slot, vectors.hoisted(load))};
      vectors.replace_load(load, Expression("load").of(width, widest, "false")(slot));
    }
    return stores;
  }

  // The pieces of a spread row are those of each of its columns.
  Block read_pieces(const Sweep& sweep) const {
    const int spread = schedule_.spread;
    Expression position = team_.position_of_piece("piece", schedule_.pieces);
    if (spread > 1) {
      const Expression column = team_.position_of_piece(0, 1);
      position = team_.position_of_piece(Expression("piece") / spread, schedule_.pieces) -
                 Expression("umod")(column, spread) + Expression("piece") % spread;
    }
    Block body;
    for (const int k : team_.accumulating(sweep)) {
      const Expression accumulator = team_.of_row("accumulator", k);
      const Expression piece = partial(k, position, false);
      body += Assignment{accumulator, team_.combined(k, accumulator, piece)};
    }
    return sequence(code::Loop{"int", "piece", Expression("Team::lane")(),
                               Expression("piece") < code::index(schedule_.pieces * spread),
                               "Team::kLanes", team_.for_each_row(std::move(body))});
  }

  static code::Condition is_writer() {
    return {"has_row", code::equal(Expression("Team::lane")(), 0)};
  }

  Block write_piece(int k) const {
    const Expression position =
        team_.position_of_piece(Expression("lane") / "Team::kLanes", schedule_.pieces);
    const Assignment store{partial(k, position, true), team_.of_row("accumulator", k)};
    return team_.for_each_row(
        sequence(team_.combine_lanes(k), code::only_where(is_writer(), sequence(store))));
  }

  Expression combined(int k, bool is_written) const {
    return pointers_.to(*partials_.at(k).combined, is_written)[team_.position_of_piece(0, 1)];
  }

  Expression partial(int k, const Expression& position, bool is_written) const {
    Expression array = pointers_.to(partials_.at(k).pieces, is_written);
    if (team_.code().body[k].accumulation != Instruction::Accumulation::kCombined) {
      array = Expression("reinterpret_cast")
                  .of(code::pointer_to(team_.accumulator_type(k), is_written))(array);
    }
    return array[position];
  }

  const StreamedRows& schedule_;
  const Form& form_;
  int blocks_per_row_;
  const std::map<int, Partials>& partials_;
  const Pointers& pointers_;
  TeamWriter team_;
  absl::flat_hash_set<int> is_stashed_;  // By the sweeps so far.
};

}  // namespace

PartCodes code_of(const StreamedRows& schedule, const Form& form, Pointers& pointers) {
  const Form& streamed = streamed_form(form, schedule.is_online, schedule.spread > 1);
  const FlatPart& flat = streamed.flat();
  const std::vector<Sweep>& all = streamed.sweeps(false).list;
  std::map<int, Partials> partials;
  if (schedule.pieces == 1)
    return one_launch(StreamWriter(schedule, streamed, 1, partials, pointers).write(all));
  const StreamedRows combining = for_combining(schedule);
  PartCodes launches;
  std::vector<Sweep> sweeps;
  for (const Sweep& sweep : all) {
    sweeps.push_back(sweep);
    if (sweep.along.empty()) {
      launches.push_back(StreamWriter(combining, streamed, 1, partials, pointers).write(sweeps));
      break;
    }
    std::vector<int> reductions = sweep.along;
    std::erase_if(reductions,
                  [&](int k) { return flat.body[k].kind != Instruction::Kind::kReduce; });
    for (const int k : reductions) {
      const Instruction& x = flat.body[k];
      if (const int words = accumulator_words(x); words > 0)
        partials[k].pieces =
            pointers.add_scratch(x.dtype, flat.row_count * schedule.pieces * words);
    }
    launches.push_back(
        StreamWriter(schedule, streamed, schedule.pieces, partials, pointers).write(sweeps));
    if (needs_combining_launch(schedule, all, sweep)) {
      for (const int k : reductions)
        partials[k].combined = pointers.add_scratch(flat.body[k].dtype, flat.row_count);
      launches.push_back(
          StreamWriter(combining, streamed, 1, partials, pointers).write_combination(sweep));
    }
    // The later launches need only its reductions, and what those are combined with.
    std::erase_if(sweeps.back().before,
                  [&](int k) { return flat.body[k].kind == Instruction::Kind::kStore; });
    sweeps.back().along = std::move(reductions);
  }
  return launches;
}

}  // namespace kfuse
