// The schedule of rows in registers, some of whose accesses go through shared memory.
#include "compiler/schedule/stages.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

int widest_band(std::span<const int> crossing, const Form& form, int widest) {
  for (int width = dividing_width(form.flat().row_count, widest); width > 1; width /= 2) {
    const VectorCode& bands = form.cut({width, Cut::Kind::kAcross}).vectors;
    if (std::ranges::all_of(
            crossing, [&](int k) { return bands.placements[k].kind == Placement::kContiguous; })) {
      return width;
    }
  }
  return 1;
}

// What the teams' accumulators leave of a block's shared memory.
int room_for_stages(const FlatPart& flat, const Setting& setting) {
  const auto reductions =
      std::ranges::count(flat.body, Instruction::Kind::kReduce, &Instruction::kind);
  return setting.target.shared_bytes_per_block -
         static_cast<int>(reductions) * kWarpSize * kVectorBytes;
}

// A lane takes single elements, and a team has as few lanes as hold the row.
std::optional<StagedRows> stage_short_rows(const Form& form, int lane_elements,
                                           const Setting& setting) {
  constexpr int kLeastStagedBytes = 8 << 10;
  const FlatPart& flat = form.flat();
  const int64_t length = flat.row_length.constant().value_or(0);
  const std::vector<int> dense = length >= 2 ? find_dense(form) : std::vector<int>();
  if (!setting.owns_launch || dense.empty() || length > 8 * lane_elements ||
      length % preferred_width(flat) == 0) {
    return std::nullopt;
  }
  const int lanes = power_of_two_for(divide_up(length, lane_elements), 1, kWarpSize);
  const Team team{lanes, kStagingThreads / lanes};
  Staging staging{team.rows};
  while (staging.rows * length * bytes_of(flat.body[dense.front()].dtype) < kLeastStagedBytes)
    staging.rows *= 2;
  if (2 * shared_bytes_of(staging, form) > room_for_stages(flat, setting)) return std::nullopt;
  return StagedRows{{team, {1}, static_cast<int>(divide_up(length, lanes))}, staging};
}

}  // namespace

std::optional<StagedRows> stage_crossing(const Form& form, int lane_elements,
                                         const Setting& setting) {
  const FlatPart& flat = form.flat();
  const int64_t length = flat.row_length.constant().value_or(0);
  if (!setting.owns_launch || length < 2 || length > kStagingThreads * lane_elements)
    return std::nullopt;
  const std::vector<int> crossing = find_crossing(flat);
  if (crossing.empty()) return std::nullopt;
  const Cut cut{dividing_width(length, preferred_width(flat))};
  const int lanes =
      std::max(power_of_two_for(length / cut.width / 2, 1, kWarpSize),
               power_of_two_for(divide_up(length, lane_elements), 1, kStagingThreads));
  const Team team{lanes, kStagingThreads / lanes};
  int narrowest = kVectorBytes;
  for (const int k : crossing) narrowest = std::min(narrowest, bytes_of(flat.body[k].dtype));
  // Two sectors of each column if two blocks then fit a multiprocessor, or else one.
  for (const int sectors : {2, 1}) {
    const Staging staging{std::max(sectors * kSectorBytes / narrowest, team.rows),
                          widest_band(crossing, form, kVectorBytes / narrowest)};
    if (shared_bytes_of(staging, form) * sectors <= room_for_stages(flat, setting))
      return StagedRows{{team, cut, static_cast<int>(divide_up(length / cut.width, lanes))},
                        staging};
  }
  return std::nullopt;
}

Proposals propose_staged(const Form& form, const Setting& setting) {
  constexpr int kWordsALane = 96;
  if (!only_reduces_rows(form)) return {};
  const int elements =
      std::clamp(kWordsALane / std::max(form.sweeps(true).words, 1), 1, kPreferredLaneElements);
  std::optional<StagedRows> staged = stage_crossing(form, elements, setting);
  if (!staged) staged = stage_short_rows(form, elements, setting);
  return staged ? Proposals{*staged} : Proposals();
}

Works work_of(const StagedRows& schedule, const Form& form, const Setting& setting) {
  TeamCounter counter(form, setting.lengths.typical, schedule.along.team, schedule.along.cut);
  return {work_of_stages(schedule, form, counter)};
}

PartCodes code_of(const StagedRows& schedule, const Form& form, Pointers& pointers) {
  const auto& [team, cut, held, cluster_blocks] = schedule.along;
  const int rows = schedule.staging.rows;
  TeamWriter writer(form, {.team = team, .cut = cut, .held = held, .rows_at_once = rows}, pointers);
  const StageWriter stages(schedule, form, writer, pointers);
  PartCode part = writer.part_of_teams(
      code::sequence(code::constant("Index", "first_staged", code::Expression("block") * rows),
                     stages.staged(resident_sweeps(writer, false))),
      writer.sweeps().list);
  part.blocks = ceil_div(writer.row_count(), rows);
  stages.finish(part);
  return one_launch(std::move(part));
}

}  // namespace kfuse
