// Proposes and prices the schedules of rows that each sweep loads again. Their code is in
// streamed_code.cpp.
#include <cmath>

#include "compiler/ir/saturating.h"
#include "compiler/schedule/team_counter.h"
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

// The bytes that one block loads and stores of whole rows, if it makes each access once.
double bytes_a_block(const StreamedRows& rows, const FlatPart& flat, int64_t length) {
  int element_bytes = 0;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    if (flat.is_full_size[k]) element_bytes += bytes_of(flat.body[k].dtype);
  }
  const int band = rows.cut.kind == Cut::Kind::kAcross ? rows.cut.width : 1;
  return static_cast<double>(length) * std::max(element_bytes, 1) * band * rows.team.rows;
}

// Enough pieces to fill the GPU twice, as long as each takes its block a quarter of a launch's
// time. A row that one block reads in the time of two launches has nothing to gain.
int count_pieces(const StreamedRows& rows, const Form& form, const Setting& setting) {
  const FlatPart& flat = form.flat();
  const Target& target = setting.target;
  const auto piece_bytes =
      std::bit_ceil(static_cast<uint64_t>(bytes_for_one_block(target.launch_ns / 4)));
  double pieces =
      bytes_a_block(rows, flat, setting.lengths.typical) / static_cast<double>(piece_bytes);
  if (pieces < 8) return 1;
  const int64_t blocks =
      std::max<int64_t>(divide_up(likely(bands_of(flat, rows.cut)), rows.team.rows), 1);
  const int enough_threads = 2 * target.multiprocessors * target.threads_per_multiprocessor;
  pieces = std::min(pieces, static_cast<double>(divide_up(
                                enough_threads, saturating_mul(blocks, rows.team.threads()))));
  // In a later sweep every piece reads the results of all, which must stay little beside the row.
  const std::vector<Sweep>& sweeps = form.sweeps(false).list;
  if (sweeps.size() > 2 || !sweeps.back().along.empty()) {
    pieces = std::min(pieces, std::sqrt(setting.lengths.typical) / 8);
  }
  return static_cast<int>(pieces);
}

// The partial results that a piece of a split row leaves, and those that it reads of earlier
// sweeps.
Work work_of_partials(const StreamedRows& rows, const Form& form, const Sweep& sweep, double blocks,
                      bool is_read) {
  const int band = rows.cut.kind == Cut::Kind::kAcross ? rows.cut.width : 1;
  Work work;
  for (const int k : sweep.along) {
    const Instruction& x = form.flat().body[k];
    if (x.kind == Instruction::Kind::kReduce)
      work.bytes += accumulator_words(x) * bytes_of(x.dtype);
  }
  work.bytes *= blocks * rows.team.rows * band * (is_read ? rows.pieces : 1);
  // An instruction takes one row of each band.
  work.sectors = std::max(work.bytes / kSectorBytes * band, work.bytes > 0 ? blocks : 0);
  return work;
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
  Proposals proposals;
  std::optional<StreamedRows> split;
  for (StreamedRows& rows : stream_whole_rows(form, setting)) {
    rows.is_online = &form != &plain;
    if (!split) split = rows;
    rows.stashed = loads_to_stash(rows, form, setting);
    if (!rows.stashed.empty()) rows.stashed_length = setting.lengths.most;
    proposals.emplace_back(rows);
  }
  if (setting.may_add_launches) split->pieces = count_pieces(*split, form, setting);
  if (split->pieces > 1) proposals.emplace_back(*split);
  return proposals;
}

Works work_of(const StreamedRows& schedule, const Form& plain, const Setting& setting) {
  const Form& form = streamed_form(plain, schedule.is_online);
  const Sweeps& sweeps = form.sweeps(false);
  const int64_t length = setting.lengths.typical;
  const int registers = 2 * schedule.in_flight * schedule.cut.width * sweeps.words;
  TeamCounter counter(form, length, schedule.team, schedule.cut);
  const double batches =
      std::ceil(counter.vectors() / schedule.team.lanes / schedule.in_flight / schedule.pieces);
  // Between two sweeps of a row come those of all the rows that are in progress.
  const double resident = static_cast<double>(setting.target.multiprocessors) *
                          setting.target.threads_per_multiprocessor / schedule.team.threads();
  const double blocks_between =
      schedule.pieces > 1 ? counter.row_blocks() : std::min(counter.row_blocks(), resident);
  const bool is_cached =
      stays_in_cache(blocks_between * bytes_a_block(schedule, form.flat(), length), setting.target);

  Works works;
  std::vector<int> stashed;
  double round_trips = 0;
  for (const Sweep& sweep : sweeps.list) {
    const int pieces = sweep.along.empty() ? 1 : schedule.pieces;
    if (!is_cached) counter.evict_cache();
    counter.add_sweep(sweep, pieces, stashed);
    const auto loads = [&](int k) {
      return form.flat().body[k].kind == Instruction::Kind::kLoad &&
             std::ranges::count(stashed, k) == 0;
    };
    if (std::ranges::any_of(sweep.along, loads)) round_trips += batches;
    std::ranges::set_intersection(schedule.stashed, sweep.along, std::back_inserter(stashed));
    if (schedule.pieces == 1) continue;
    Work work = counter.take_rows(pieces, registers,
                                  std::exchange(round_trips, 0) + (works.empty() ? 0 : 1));
    for (const Sweep& other : std::span(sweeps.list).first(works.size() + 1))
      work.add(work_of_partials(schedule, form, other, work.blocks, &other != &sweep));
    works.push_back(work);
  }
  if (schedule.pieces > 1) return works;
  Work work = counter.take_rows(1, registers, round_trips);
  for (const int load : schedule.stashed)
    work.shared_bytes +=
        static_cast<int>(stash_bytes(form.flat().body[load], schedule.stashed_length));
  return {work};
}

}  // namespace kfuse
