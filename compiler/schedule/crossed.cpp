// The schedule of a part that reduces both along its rows and over them.
#include "compiler/schedule/combining.h"
#include "compiler/schedule/stages.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

using code::Expression;
using enum Instruction::Kind;

// Half of what a lane holds otherwise, since the accumulators need registers too.
constexpr int kLaneElements = 16;
// So many threads with such a load on their registers fit a multiprocessor.
constexpr int kResidentThreads = 512;
// The rows that a team takes at least. With the second number its partial results are a large share
// of the traffic, which pays only if the first leaves multiprocessors idle.
constexpr std::array kRowsPerTeam = {8, 2};

// Each team stores its accumulators, in the scratch buffers from `buffer` on.
FlatPart first_launch(const FlatPart& flat, int buffer, const Shape& partials) {
  std::vector<Instruction> body = flat.body;
  std::vector<bool> is_goal(body.size());
  for (int k = 0; k < std::ssize(flat.body); ++k) {
    const Instruction& x = flat.body[k];
    is_goal[k] = x.kind == kStore && !is_stored_for_all_rows(x);
    if (x.kind != kReduceRows) continue;
    body.push_back(access_to_partials(kStore, x.dtype, buffer++, partials));
    body.back().operands = {k};
    is_goal.push_back(true);
  }
  const Loops loops{{flat.row_count, flat.row_length}, uint64_t{1} << kVectorVariable};
  return flatten({loops, keep_only(std::move(body), std::move(is_goal))});
}

// The two launches, for so many teams.
struct CrossedForms {
  const Form& along;
  const Form& over;
};

CrossedForms divide_launches(const Form& form, int teams) {
  const Shape partials = {teams, form.flat().row_length};
  const auto scratch = static_cast<int>(form.buffers().size());
  return {*form.rewritten(numbered("along", teams),
                          [&] { return first_launch(form.flat(), scratch, partials); }),
          *form.rewritten(numbered("over", teams), [&] {
            return combine_partials(form.flat(), kReduceRows, scratch, partials);
          })};
}

int teams_of(const CrossedRows& schedule) { return schedule.blocks * schedule.along.team.rows; }

CrossedRows with_second_launch(CrossedRows crossed, const Form& form, const Setting& setting) {
  crossed.over = choose_combining(divide_launches(form, teams_of(crossed)).over, setting);
  return crossed;
}

// The loads of a team's next row start while it works on this one.
code::Block prefetch_row(const TeamWriter& writer, const Expression& row) {
  code::Block prefetches;
  for (const Sweep& sweep : writer.sweeps().list)
    prefetches += writer.vectors().prefetches(sweep.along);
  if (prefetches.empty()) return {};
  return code::only_where({row < code::index(writer.row_count())},
                          code::sequence(code::constant("Index", "row", row),
                                         writer.for_each_held("lane", writer.holds_whole_rows(),
                                                              std::move(prefetches))));
}

PartCode row_after_row(const CrossedRows& schedule, const Form& form, const Pointers& pointers) {
  const auto& [team, cut, held, cluster_blocks] = schedule.along;
  const int rows = schedule.staging ? schedule.staging->rows : team.rows;
  TeamWriter writer(form, {.team = team, .cut = cut, .held = held, .rows_at_once = rows}, pointers);
  const std::vector<int>& stores = writer.sweeps().after_rows;
  code::Block body;
  for (const int store : stores) {
    const int k = writer.code().body[store].operands[0];
    const Expression filled = "filled";
    const Expression identity = writer.identity(k);
    body +=
        code::variable("auto", numbered("v", k),
                       filled.of(held)(cut.width > 1 ? filled.of(cut.width)(identity) : identity));
  }
  const auto over_rows = [&](const char* first, code::Block step) {
    return code::Loop{"Index",
                      first,
                      Expression("block") * rows,
                      Expression(first) < code::index(writer.row_count()),
                      code::index(schedule.blocks * rows),
                      std::move(step)};
  };
  const StagedRows staged{schedule.along, schedule.staging.value_or(Staging{})};
  std::optional<StageWriter> stages;
  if (schedule.staging) {
    stages.emplace(staged, form, writer, pointers);
    body += over_rows("first_staged", stages->staged(resident_sweeps(writer, false)));
  } else {
    code::Block sweeps =
        code::sequence(prefetch_row(writer, Expression("slot") + code::index(teams_of(schedule))),
                       resident_sweeps(writer, false));
    body += over_rows("first_row", writer.another_row("first_row", std::move(sweeps)));
  }
  body += code::sequence(
      code::Comment{"Each team leaves its accumulators as one row of a scratch buffer."},
      code::constant("Index", "row",
                     Expression("block") * "Team::kRows" + Expression("Team::row")()),
      code::constant("Index", "vectors", code::index(writer.code().count)),
      writer.for_each_held("lane", writer.holds_whole_rows(),
                           writer.vectors().computations(stores)));
  PartCode part = writer.part_of_teams(std::move(body), writer.sweeps().list);
  part.blocks = schedule.blocks;
  if (stages) stages->finish(part);
  return part;
}

}  // namespace

Proposals propose_crossed(const Form& form, const Setting& setting) {
  if (form.part().loops.reduced == 0 || !form.flat().has(kReduceRows)) return {};
  const FlatPart& flat = form.flat();
  const int64_t length = setting.lengths.typical;
  const int width = dividing_width(flat.row_length, preferred_width(flat));
  const int lanes =
      std::max(power_of_two_for(length / width, 1, kWarpSize),
               power_of_two_for(divide_up(length, kLaneElements), 1, kResidentThreads));
  const Team team = row_team(lanes, setting);
  const ResidentRows along{team, {width}, static_cast<int>(divide_up(length / width, lanes))};
  const int64_t most = setting.target.multiprocessors * kResidentThreads / team.threads();
  Proposals proposals;
  for (const int rows : kRowsPerTeam) {
    // Two teams at least, so that there is something to combine.
    const int64_t blocks =
        std::max<int64_t>(std::min(flat.row_count.range().max / rows / team.rows, most), 2);
    if (proposals.empty() || blocks > std::get<CrossedRows>(proposals.back()).blocks)
      proposals.emplace_back(with_second_launch({along, static_cast<int>(blocks)}, form, setting));
    if (blocks >= setting.target.multiprocessors) break;
  }
  if (const std::optional<StagedRows> staged = stage_crossing(form, kLaneElements, setting)) {
    const int64_t blocks = std::clamp<int64_t>(
        divide_up(flat.row_count.range().max, staged->staging.rows), 2,
        setting.target.multiprocessors * kResidentThreads / staged->along.team.threads());
    proposals.emplace_back(with_second_launch(
        {.along = staged->along, .blocks = static_cast<int>(blocks), .staging = staged->staging},
        form, setting));
  }
  return proposals;
}

Works work_of(const CrossedRows& schedule, const Form& form, const Setting& setting) {
  const auto& [team, cut, held, cluster_blocks] = schedule.along;
  const CrossedForms forms = divide_launches(form, teams_of(schedule));
  const Form& along = forms.along;
  const Sweeps& sweeps = along.sweeps(true);
  TeamCounter counter(along, setting.lengths.typical, team, cut);
  const CutRows& rows = along.cut(cut);
  counter.add_walk(
      rows, rows.vectors, sweeps.after_rows,
      {static_cast<double>(teams_of(schedule)), counter.vectors(), counter.warp_rows()});
  Work first;
  if (schedule.staging) {
    first = work_of_stages({schedule.along, *schedule.staging}, along, counter);
  } else {
    for (const Sweep& sweep : sweeps.list) counter.add_sweep(sweep, 1);
    first = counter.take_rows(1, held * cut.width * sweeps.words, 1);
  }
  first.blocks = schedule.blocks;
  Works works = {first};
  add_work(schedule.over, forms.over, setting, works);
  return works;
}

PartCodes code_of(const CrossedRows& schedule, const Form& form, Pointers& pointers) {
  for (const Instruction& x : form.flat().body) {
    if (x.kind == kReduceRows)
      pointers.add_scratch(x.dtype, form.flat().row_length * teams_of(schedule));
  }
  const CrossedForms forms = divide_launches(form, teams_of(schedule));
  PartCodes launches = one_launch(row_after_row(schedule, forms.along, pointers));
  add_code(schedule.over, forms.over, pointers, launches);
  return launches;
}

}  // namespace kfuse
