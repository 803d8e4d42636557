// Proposes the schedules of rows that each sweep loads again. Their work and their code are in
// streamed_work.cpp and streamed_code.cpp.
#include <cmath>

#include "compiler/ir/saturating.h"
#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

// Enough loads to cover their latency. Many accumulators leave room for few warps, and narrow
// vectors bring few bytes, so both need more of them.
int vectors_in_flight(const Form& form, Cut cut) {
  constexpr int kBytesForLoads = 128;
  const FlatPart& flat = form.flat();
  const Sweeps& sweeps = form.sweeps(false);
  const bool is_narrow = cut.width * bytes_of(flat.body[flat.leader].dtype) < kVectorBytes;
  if (is_narrow || has_many_accumulators(flat, cut)) {
    const int64_t vectors = divide_up(kBytesForLoads, cut.width * std::max(sweeps.bytes, 1));
    return static_cast<int>(std::clamp<int64_t>(vectors, 1, 8));
  }
  const int words = std::max(48 - 2 * accumulator_words(flat, cut), kBytesForLoads / 4);
  const int vectors = words / (cut.width * std::max(sweeps.words, 1));
  return vectors >= 4 ? 4 : vectors >= 2 ? 2 : 1;
}

StreamedRows stream_columns(const Form& form, const Columns& columns, int64_t lanes, int threads,
                            const Setting& setting) {
  return {column_team(power_of_two_for(lanes, 1, threads / columns.least_teams), columns, setting),
          columns.cut, vectors_in_flight(form, columns.cut)};
}

// The first is the one to split.
std::vector<StreamedRows> stream_whole_rows(const Form& form, const Setting& setting) {
  if (!suits_columns(form.flat())) {
    const Cut cut = cut_rows(form, setting);
    return {{row_team(lanes_for_row(cut, setting), setting), cut, vectors_in_flight(form, cut)}};
  }
  const Columns columns = cut_columns(form, preferred_width(form.flat()), setting);
  const int64_t length = setting.lengths.typical;
  std::vector all = {
      stream_columns(form, columns, length / kPreferredLaneElements, kMaxLanes / 2, setting)};
  if (const std::optional<Columns> narrow = narrow_columns(form, columns, setting)) {
    // These few blocks are all that there is, so their lanes take as little as they can.
    const StreamedRows rows =
        stream_columns(form, *narrow, length / all[0].in_flight, kMaxLanes, setting);
    if (rows.team.rows < all[0].team.rows) all.push_back(rows);
  }
  return all;
}

// As many of the repeated loads as fit shared memory.
std::vector<int> loads_to_stash(const StreamedRows& rows, const Form& form,
                                const Setting& setting) {
  constexpr int kBytesForAccumulators = 4 << 10;
  if (!setting.owns_launch || rows.team.is_interleaved || rows.team.rows > 1) return {};
  int64_t room = setting.target.shared_bytes_per_block - kBytesForAccumulators;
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

// A block takes the columns whose accumulators fill a sector, and each lane a few pieces.
Team combining_team_for(const FlatPart& flat, int pieces) {
  constexpr int kPiecesALane = 4;
  unsigned words = 1;
  for (const Instruction& x : flat.body) {
    if (x.kind == Instruction::Kind::kReduce)
      words = std::max<unsigned>(words, accumulator_words(x));
  }
  const int columns = kSectorBytes / 4 / static_cast<int>(std::bit_floor(words));
  return {power_of_two_for(pieces / kPiecesALane, kWarpSize / columns, kMaxLanes / columns),
          columns, true};
}

void propose_splits(StreamedRows rows, const Form& form, const Setting& setting,
                    Proposals& proposals) {
  // Spread rows have no form but a split one.
  const int pieces =
      std::max(count_pieces(rows.team, rows.cut, form, setting), rows.spread > 1 ? 2 : 1);
  const std::vector<Sweep>& sweeps = form.sweeps(false).list;
  const bool streams_again = sweeps.size() > 2 || !sweeps.back().along.empty();
  // Every piece of a later sweep then reads the results of all, which must stay under a quarter of
  // its own elements. Columns have another way, so for them that must hold at any length.
  const int64_t length = rows.team.is_interleaved
                             ? std::min(setting.lengths.typical, setting.lengths.least)
                             : setting.lengths.typical;
  const double most_squared =
      static_cast<double>(length) / (4 * kMostAccumulatorWords * rows.spread);
  const auto few = static_cast<int>(std::min<double>(pieces, std::sqrt(most_squared)));
  rows.pieces = streams_again ? few : pieces;
  if (rows.pieces > 1 && (streams_again || !rows.team.is_interleaved)) proposals.emplace_back(rows);
  if (pieces < 2 || !rows.team.is_interleaved) return;
  rows.pieces = pieces;
  rows.combining_team = combining_team_for(form.flat(), pieces_a_row(rows));
  proposals.emplace_back(rows);
}

// Short runs leave sectors in part, and lose their vectors, as in a channels-last group norm.
void propose_spread(const Form& form, bool is_online, Setting setting, Proposals& proposals) {
  constexpr int64_t kLongRun = 256;
  const int64_t run = form.flat().run;
  if (run == 1 || run >= kLongRun) return;
  const Form& columns = streamed_form(form, is_online, true);
  if (!suits_columns(columns.flat())) return;
  setting.lengths.typical /= run;
  StreamedRows rows = stream_whole_rows(columns, setting).front();
  rows.is_online = is_online;
  rows.spread = static_cast<int>(run);
  propose_splits(rows, columns, setting, proposals);
}

// Whether whole rows would leave most multiprocessors without a block, for longer than a split's
// further launches take. The splits are then preferred.
bool leaves_gpu_idle(const StreamedRows& rows, const FlatPart& flat, const Setting& setting) {
  constexpr int kLaunches = 3;
  const Target& target = setting.target;
  const auto blocks =
      static_cast<double>(divide_up(likely(bands_of(flat, rows.cut)), rows.team.rows));
  const Work whole{.memory_bytes =
                       blocks * bytes_a_block(rows.team, rows.cut, flat, setting.lengths.typical)};
  return 2 * blocks < target.multiprocessors &&
         busy_ns(whole, target) > kLaunches * target.launch_ns;
}

}  // namespace

int64_t stash_bytes(const Instruction& load, int64_t length) {
  return divide_up(saturating_mul(length, bytes_of(load.dtype)), kVectorBytes) * kVectorBytes;
}

Proposals propose_streamed(const Form& form, const Setting& setting) {
  if (!only_reduces_rows(form)) return {};
  const Form& streamed = streamed_form(form, may_go_online(setting));
  Proposals proposals;
  std::optional<StreamedRows> split;
  for (StreamedRows& rows : stream_whole_rows(streamed, setting)) {
    rows.is_online = &streamed != &form;
    if (!split) split = rows;
    rows.stashed = loads_to_stash(rows, streamed, setting);
    if (!rows.stashed.empty()) rows.stashed_length = setting.lengths.most;
    proposals.emplace_back(rows);
  }
  if (!setting.may_add_launches) return proposals;
  const auto whole = std::ssize(proposals);
  propose_splits(*split, streamed, setting, proposals);
  propose_spread(form, split->is_online, setting, proposals);
  if (leaves_gpu_idle(*split, streamed.flat(), setting))
    std::ranges::rotate(proposals, proposals.begin() + whole);
  return proposals;
}

}  // namespace kfuse
