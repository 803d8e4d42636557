// Proposes and prices the schedules of rows that each sweep loads again. Their code is in
// streamed_code.cpp.
#include <cmath>

#include "compiler/ir/saturating.h"
#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

// Enough loads to cover their latency, in the registers that the accumulators leave.
int vectors_in_flight(const Form& form, Cut cut) {
  const int vectors =
      words_for_loads(form.flat(), cut) / (cut.width * std::max(form.sweeps(false).words, 1));
  return vectors >= 4 ? 4 : vectors >= 2 ? 2 : 1;
}

StreamedRows stream_whole_rows(const Form& form, const Setting& setting) {
  StreamedRows rows;
  if (suits_columns(form.flat())) {
    const Columns columns = cut_columns(form, preferred_width(form.flat()), setting);
    const int lanes = power_of_two_for(setting.lengths.typical / kPreferredLaneElements, 1,
                                       kMaxLanes / 2 / columns.least_teams);
    rows = {column_team(lanes, columns, setting), columns.cut};
  } else {
    const Cut cut = cut_rows(form, setting);
    rows = {row_team(lanes_for_row(cut, setting), setting), cut};
  }
  rows.in_flight = vectors_in_flight(form, rows.cut);
  return rows;
}

// As many of the repeated loads as fit shared memory.
std::vector<int> loads_to_stash(const StreamedRows& rows, const Form& form,
                                const Setting& setting) {
  constexpr int kBytesForAccumulators = 4 << 10;
  if (!setting.owns_launch || rows.team.is_interleaved || rows.team.rows > 1) return {};
  int64_t room = setting.target.shared_bytes_per_block() - kBytesForAccumulators;
  std::vector<int> loads;
  for (const int load : find_repeated_loads(form)) {
    const int64_t bytes = stash_bytes(form.flat().body[load], setting.lengths.most);
    if (form.cut(rows.cut).vectors.placements[load].kind != Placement::kContiguous || bytes > room)
      continue;
    loads.push_back(load);
    room -= bytes;
  }
  return loads;
}

// Enough pieces to fill the GPU twice, if the rows are too few for that.
int count_pieces(const StreamedRows& rows, const Form& form, const Setting& setting) {
  const FlatPart& flat = form.flat();
  const Target& target = setting.target;
  const int64_t blocks =
      std::max<int64_t>(divide_up(likely(bands_of(flat, rows.cut)), rows.team.rows), 1);
  int element_bytes = 0;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    if (flat.is_full_size[k]) element_bytes += bytes_of(flat.body[k].dtype);
  }
  const int band = rows.cut.kind == Cut::Kind::kAcross ? rows.cut.width : 1;
  const int64_t bytes =
      saturating_mul(setting.lengths.typical, std::max(element_bytes, 1) * band * rows.team.rows);
  // A block on its own gets about a sixteenth of the bandwidth, at the very most.
  const int least_bytes = target.launch_bytes / 16;
  if (blocks >= 2 * target.multiprocessors || bytes < least_bytes) return 1;
  const int enough_threads = 2 * target.multiprocessors * target.threads_per_multiprocessor;
  int64_t pieces =
      std::min(divide_up(enough_threads, blocks * rows.team.threads()), bytes / (least_bytes / 8));
  // In a later sweep every piece reads the results of all, which must stay little beside the row.
  const std::vector<Sweep>& sweeps = form.sweeps(false).list;
  if (sweeps.size() > 2 || !sweeps.back().along.empty()) {
    pieces = std::min(pieces, static_cast<int64_t>(std::sqrt(setting.lengths.typical) / 8));
  }
  return static_cast<int>(std::max<int64_t>(pieces, 1));
}

}  // namespace

int words_for_loads(const FlatPart& flat, Cut cut) {
  int words = 48;
  for (const Instruction& x : flat.body) {
    if (x.kind != Instruction::Kind::kReduce) continue;
    words -= 2 * (cut.kind == Cut::Kind::kAcross ? cut.width : 1) * accumulator_words(x);
  }
  return words;
}

int64_t stash_bytes(const Instruction& load, int64_t length) {
  return divide_up(saturating_mul(length, bytes_of(load.dtype)), kVectorBytes) * kVectorBytes;
}

Proposals propose_streamed(const Form& plain, const Setting& setting) {
  if (!only_reduces_rows(plain)) return {};
  const Form& form = streamed_form(plain, may_go_online(setting));
  StreamedRows rows = stream_whole_rows(form, setting);
  rows.is_online = &form != &plain;
  if (setting.may_add_launches) rows.pieces = count_pieces(rows, form, setting);
  if (rows.pieces == 1) rows.stashed = loads_to_stash(rows, form, setting);
  if (!rows.stashed.empty()) rows.stashed_length = setting.lengths.most;
  return {rows};
}

}  // namespace kfuse
