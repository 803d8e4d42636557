// Counts the work that all schedules of teams have in common.
#pragma once

#include <cmath>

#include "compiler/schedule/parts.h"
#include "compiler/schedule/work_counter.h"

namespace kfuse {

// The form must outlive it.
class TeamCounter : public WorkCounter {
 public:
  TeamCounter(const Form& form, int64_t length, Team team, Cut cut);

  // The team has lanes in so many blocks. The loads `skipped` are not made from global memory.
  void add_sweep(const Sweep& sweep, int blocks_per_row, std::span<const int> skipped = {});
  // For a launch in which each team has one row.
  Work take_rows(int blocks_per_row, int data_registers, double round_trips_a_block);

  int warp_rows() const;
  double rows() const;
  double row_blocks() const { return std::ceil(rows() / team_.rows); }
  double vectors() const { return static_cast<double>(vectors_); }

 private:
  const Form& form_;
  Team team_;
  Cut cut_;
  int64_t vectors_;          // The whole vectors of a row.
  double combinations_ = 0;  // The instructions of one lane in which the team combines its results.
};

}  // namespace kfuse
