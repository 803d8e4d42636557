// The work of rows that each sweep loads again.
#include <cmath>

#include "compiler/schedule/team_counter.h"
#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

// Each team of `blocks` blocks moves so many results of each of the sweep's reductions. A piece's
// is an accumulator, and a combined one a value.
Work work_of_partials(const StreamedRows& rows, const Form& form, const Sweep& sweep, double blocks,
                      int results, bool is_combined = false) {
  const int band = rows.cut.kind == Cut::Kind::kAcross ? rows.cut.width : 1;
  Work work;
  for (const int k : sweep.along) {
    const Instruction& x = form.flat().body[k];
    if (x.kind != Instruction::Kind::kReduce) continue;
    const double accesses = blocks * rows.team.rows * band * results;
    const int bytes = (is_combined ? 1 : accumulator_words(x)) * bytes_of(x.dtype);
    work.bytes += accesses * bytes;
    // An instruction takes one row of each band, and as much of a struct as its size aligns.
    const int instructions =
        bytes == 0 ? 0 : bytes >> std::countr_zero(static_cast<unsigned>(bytes));
    work.sectors +=
        instructions *
        std::max(accesses * std::min(bytes * band, kSectorBytes) / kSectorBytes, blocks);
  }
  return work;
}

// Counts the launches of one schedule.
class StreamCounter {
 public:
  StreamCounter(const StreamedRows& schedule, const Form& form, const Setting& setting)
      : schedule_(schedule),
        form_(form),
        sweeps_(form.sweeps(false).list),
        length_(setting.lengths.typical / schedule.spread),
        counter_(form, length_, schedule.team, schedule.cut) {
    // Between two sweeps of a row come those of all the rows that are in progress.
    const Target& target = setting.target;
    const double resident = static_cast<double>(target.multiprocessors) *
                            target.threads_per_multiprocessor / schedule.team.threads();
    const double between =
        schedule.pieces > 1 ? counter_.row_blocks() : std::min(counter_.row_blocks(), resident);
    is_cached_ = stays_in_cache(
        between * bytes_a_block(schedule.team, schedule.cut, form.flat(), length_), target);
  }

  Work whole() && {
    double round_trips = 0;
    for (const Sweep& sweep : sweeps_) round_trips += add_sweep(sweep);
    Work work = counter_.take_rows(1, registers(), round_trips);
    for (const int load : schedule_.stashed)
      work.shared_bytes +=
          static_cast<int>(stash_bytes(form_.flat().body[load], schedule_.stashed_length));
    return work;
  }

  Works split() && {
    Works works;
    for (const Sweep& sweep : sweeps_) {
      if (sweep.along.empty()) {
        works.push_back(combination(sweep, &sweep - 1));
        add_earlier(for_combining(schedule_), &sweep - 1, works.back());
        break;
      }
      const double round_trips = add_sweep(sweep) + (works.empty() ? 0 : 1);
      Work& work =
          works.emplace_back(counter_.take_rows(schedule_.pieces, registers(), round_trips));
      work.add(work_of_partials(schedule_, form_, sweep, work.blocks, 1));
      add_earlier(schedule_, &sweep, work);
      if (!needs_combining_launch(schedule_, sweeps_, sweep)) continue;
      Work& middle = works.emplace_back(combination({}, &sweep));
      middle.add(work_of_partials(for_combining(schedule_), form_, sweep, middle.blocks, 1, true));
    }
    return works;
  }

 private:
  int registers() const {
    return 2 * schedule_.in_flight * schedule_.cut.width * form_.sweeps(false).words;
  }

  // Returns its round trips.
  double add_sweep(const Sweep& sweep) {
    if (!is_cached_) counter_.evict_cache();
    counter_.add_sweep(sweep, schedule_.pieces, stashed_);
    const bool loads = std::ranges::any_of(sweep.along, [&](int k) {
      return form_.flat().body[k].kind == Instruction::Kind::kLoad &&
             std::ranges::count(stashed_, k) == 0;
    });
    std::ranges::set_intersection(schedule_.stashed, sweep.along, std::back_inserter(stashed_));
    const int at_a_time = schedule_.team.lanes * schedule_.in_flight * schedule_.pieces;
    return loads ? std::ceil(counter_.vectors() / at_a_time) : 0;
  }

  // A launch that combines the pieces of one sweep, and then runs `finish`.
  Work combination(const Sweep& finish, const Sweep* combined) const {
    const StreamedRows rows = for_combining(schedule_);
    TeamCounter counter(form_, length_, rows.team, rows.cut);
    counter.add_sweep(finish, 1);
    Work work = counter.take_rows(1, 0, std::ceil(pieces_a_row(rows) / (4.0 * rows.team.lanes)));
    work.add(work_of_partials(rows, form_, *combined, work.blocks, pieces_a_row(rows)));
    return work;
  }

  // What a launch reads of the sweeps before `end`: their pieces, or in each lane their
  // combination.
  void add_earlier(const StreamedRows& rows, const Sweep* end, Work& work) const {
    for (const Sweep& sweep : std::span(sweeps_.data(), end)) {
      Work reads = work_of_partials(rows, form_, sweep, work.blocks,
                                    rows.combining_team ? rows.team.lanes : pieces_a_row(rows),
                                    rows.combining_team.has_value());
      // The lanes of a warp read the same.
      if (rows.combining_team) reads.sectors /= std::max(kWarpSize / rows.team.rows, 1);
      work.add(reads);
    }
  }

  const StreamedRows& schedule_;
  const Form& form_;
  std::span<const Sweep> sweeps_;
  int64_t length_;
  TeamCounter counter_;
  bool is_cached_;
  std::vector<int> stashed_;  // The loads that the sweeps so far have left in shared memory.
};

}  // namespace

Works work_of(const StreamedRows& schedule, const Form& form, const Setting& setting) {
  StreamCounter counter(schedule, streamed_form(form, schedule.is_online, schedule.spread > 1),
                        setting);
  return schedule.pieces == 1 ? Works{std::move(counter).whole()} : std::move(counter).split();
}

}  // namespace kfuse
