// Takes the accesses that cross a block's rows through shared memory.
#pragma once

#include "compiler/schedule/team_counter.h"
#include "compiler/schedule/team_writer.h"

namespace kfuse {

// The accesses to whole tensors that are contiguous from row to row. None, unless another is
// contiguous along the rows.
std::vector<int> find_crossing(const FlatPart& flat);

// If the form has such accesses, and enough rows of them fit shared memory. A lane then holds about
// `lane_elements`.
std::optional<StagedRows> stage_rows(const Form& form, int lane_elements, const Setting& setting);

// Counts the sweeps too. Its blocks take one stage each.
Work work_of_stages(const StagedRows& schedule, const Form& form, TeamCounter& counter);

// Its arguments must outlive it.
class StageWriter {
 public:
  // From now on `team` finds the crossing accesses in shared memory.
  StageWriter(const StagedRows& schedule, const Form& form, TeamWriter& team,
              const Pointers& pointers);

  // Runs `sweeps` for each of the rows from the Index `first_staged` on.
  code::Block one_stage(code::Block sweeps) const;

  // Adds what the stages need to the part that runs them.
  void finish(PartCode& part) const;

 private:
  code::Expression slot(int k, const code::Expression& row, const code::Expression& lane_element,
                        const code::Expression& vector) const;
  code::Block for_each_band(code::Block body) const;

  const StagedRows& schedule_;
  const Form& form_;
  const TeamWriter& team_;
  std::vector<int> crossing_;
  VectorWriter bands_;
};

}  // namespace kfuse
