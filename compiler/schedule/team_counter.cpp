#include "compiler/schedule/team_counter.h"

#include <cmath>

#include "compiler/schedule/team_writer.h"

namespace kfuse {

TeamCounter::TeamCounter(const Form& form, int64_t length, Team team, Cut cut)
    : WorkCounter(form, length),
      form_(form),
      team_(team),
      cut_(cut),
      vectors_(cut.kind == Cut::Kind::kAcross ? length : length / cut.width) {}

void TeamCounter::add_sweep(const Sweep& sweep, int blocks_per_row, std::span<const int> skipped) {
  // A step of a butterfly is a shuffle and an operation, for each word.
  const int steps = 2 * std::countr_zero(static_cast<unsigned>(team_.lanes));
  const int band = cut_.kind == Cut::Kind::kAcross ? cut_.width : 1;
  std::vector<int> along;
  for (const int k : sweep.along) {
    const Instruction& x = form_.flat().body[k];
    if (x.kind == Instruction::Kind::kReduce) combinations_ += steps * band * accumulator_words(x);
    if (std::ranges::count(skipped, k) == 0) along.push_back(k);
  }
  add_once_a_row(cut_, sweep.before, team_.lanes * blocks_per_row, warp_rows());
  add_along(cut_, along, warp_rows());
}

Work TeamCounter::take_rows(int blocks_per_row, int data_registers, double round_trips_a_block) {
  Work work =
      take(row_blocks() * blocks_per_row, team_.threads(), data_registers, round_trips_a_block);
  work.instructions += std::exchange(combinations_, 0) * work.blocks * work.threads;
  return work;
}

int TeamCounter::warp_rows() const {
  return team_.is_interleaved ? std::min(team_.rows, kWarpSize)
                              : std::max(kWarpSize / team_.lanes, 1);
}

double TeamCounter::rows() const {
  return static_cast<double>(likely(bands_of(form_.flat(), cut_)));
}

}  // namespace kfuse
