// How the schedules of teams cut their rows, and how many lanes they give one.
#pragma once

#include "compiler/schedule/parts.h"

namespace kfuse {

// Above this, a thread has too few registers to hold a useful part of a row.
inline constexpr int kMaxLanes = 512;
// A lane holds about this many elements while there is the choice of more lanes.
inline constexpr int kPreferredLaneElements = 32;

// The largest accumulator, that of a mean and a variance.
inline constexpr int kMostAccumulatorWords = 5;

// Whether neighbouring threads should take neighbouring rows. With few rows, most of a warp that
// scans would have none.
inline bool suits_columns(const FlatPart& flat) {
  const int fewest = flat.has(Instruction::Kind::kScan) ? kWarpSize / 2 : 2;
  return flat.is_strided && estimate(flat.row_count) >= fewest;
}

// How rows are cut and shared, for teams of neighbouring threads.
Cut cut_rows(const Form& form, const Setting& setting);
int lanes_for_row(Cut cut, const Setting& setting);
Team row_team(int lanes, const Setting& setting);

// How columns are cut, for interleaved teams.
struct Columns {
  Cut cut;
  int least_teams;  // The fewest teams in a block.
};
Columns cut_columns(const Form& form, int widest, const Setting& setting);
// The columns in narrower blocks, if that gives more multiprocessors one.
std::optional<Columns> narrow_columns(const Form& form, Columns columns, const Setting& setting);
Team column_team(int lanes, const Columns& columns, const Setting& setting);

// The form in which a StreamedRows runs.
const Form& streamed_form(const Form& form, bool is_online, bool is_spread = false);
// The loads of whole rows that several of its sweeps make.
std::vector<int> find_repeated_loads(const Form& streamed);
// Whether it may go online, which changes rounding and has no answer for an empty row.
inline bool may_go_online(const Setting& setting) {
  return setting.numerics != Numerics::kStrict && setting.lengths.least > 0;
}

inline int pieces_a_row(const StreamedRows& split) { return split.pieces * split.spread; }
// The shape of a launch that only combines the pieces of a split row.
inline StreamedRows for_combining(StreamedRows split) {
  if (split.combining_team)
    std::tie(split.team, split.cut.width) = std::pair(*split.combining_team, 1);
  return split;
}
// Whether one follows this sweep of a split row. A last sweep that only finishes the row is such a
// launch by itself.
inline bool needs_combining_launch(const StreamedRows& split, std::span<const Sweep> sweeps,
                                   const Sweep& sweep) {
  return split.combining_team && &sweep != &sweeps.back() && !(&sweep)[1].along.empty();
}

// The registers that all of a lane's accumulators take.
int accumulator_words(const FlatPart& flat, Cut cut);
inline bool has_many_accumulators(const FlatPart& flat, Cut cut) {
  return accumulator_words(flat, cut) >= 24;
}

// The bytes that one block loads and stores of whole rows, if it makes each access once.
double bytes_a_block(const Team& team, Cut cut, const FlatPart& flat, int64_t length);
// Enough pieces to fill the GPU twice, as long as each takes its block a quarter of a launch's
// time. A row that one block reads in the time of two launches has nothing to gain.
int count_pieces(const Team& team, Cut cut, const Form& form, const Setting& setting);
// The shared memory that a stashed load takes.
int64_t stash_bytes(const Instruction& load, int64_t length);

// If some of the form's accesses cross its rows, and enough rows of those fit shared memory. A lane
// then holds about `lane_elements`.
std::optional<StagedRows> stage_crossing(const Form& form, int lane_elements,
                                         const Setting& setting);

// The code of a resident row's sweeps.
class TeamWriter;
code::Block resident_sweeps(const TeamWriter& writer, bool is_cluster);

}  // namespace kfuse
