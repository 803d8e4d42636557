// Takes some accesses of a block's rows through shared memory. Each has a *stage* there.
#pragma once

#include "compiler/schedule/team_counter.h"
#include "compiler/schedule/team_writer.h"

namespace kfuse {

inline constexpr int kStagingThreads = 256;

// The accesses to whole tensors that are contiguous from row to row. None, unless another is
// contiguous along the rows.
std::vector<int> find_crossing(const FlatPart& flat);
// The aligned ones that go through a tensor from its start, one row after another.
std::vector<int> find_dense(const Form& form);

int shared_bytes_of(const Staging& staging, const Form& form);

// Counts the sweeps too. Its blocks fill their stages once each.
Work work_of_stages(const StagedRows& schedule, const Form& form, TeamCounter& counter);

// Its arguments must outlive it.
class StageWriter {
 public:
  // From now on `team` finds the staged accesses in shared memory.
  StageWriter(const StagedRows& schedule, const Form& form, TeamWriter& team,
              const Pointers& pointers);

  // Runs `sweeps` for each of the rows from the Index `first_staged` on.
  code::Block staged(code::Block sweeps) const;

  // Adds what the stages need to the part that runs them.
  void finish(PartCode& part) const;

 private:
  code::Expression stage(int k) const;
  code::Block move_runs(Instruction::Kind kind) const;
  code::Block move_bands(Instruction::Kind kind) const;

  const StagedRows& schedule_;
  const Form& form_;
  const TeamWriter& team_;
  const Pointers& pointers_;
  std::vector<int> accesses_;
};

}  // namespace kfuse
