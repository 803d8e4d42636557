// The schedule of rows that are scanned.
#include "compiler/schedule/team_counter.h"
#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {

// A column is scanned by one thread, so that a warp reads neighbouring ones.
Proposals propose_scanned(const Form& form, const Setting& setting) {
  if (form.part().loops.reduced == 0 || !form.flat().has(Instruction::Kind::kScan)) return {};
  const int width = cut_rows(form, setting).width;
  const int lanes = suits_columns(form.flat())
                        ? 1
                        : power_of_two_for(setting.lengths.typical / width, 1, kMaxLanes);
  Proposals proposals = {ScannedRows{row_team(lanes, setting), width}};
  if (setting.wants_near_ties && lanes > kWarpSize)
    proposals.emplace_back(ScannedRows{row_team(lanes / 2, setting), width});
  return proposals;
}

Works work_of(const ScannedRows& schedule, const Form& form, const Setting& setting) {
  const Sweeps& sweeps = form.sweeps(true);
  TeamCounter counter(form, setting.lengths.typical, schedule.team, {schedule.width});
  for (const Sweep& sweep : sweeps.list) counter.add_sweep(sweep, 1);
  return {counter.take_rows(1, schedule.width * sweeps.words,
                            std::ceil(counter.vectors() / schedule.team.lanes))};
}

PartCodes code_of(const ScannedRows& schedule, const Form& form, Pointers& pointers) {
  using code::Expression;
  const TeamWriter writer(form, {schedule.team, {schedule.width}}, pointers);
  code::Block carries;
  code::Block piece;
  for (const Sweep& sweep : writer.sweeps().list) {
    piece += code::sequence(code::Comment{}, writer.begin(sweep),
                            writer.sweep_held(sweep, Expression("first") + "lane", false));
    for (const int k : writer.all(Instruction::Kind::kScan, sweep)) {
      const Instruction& scan = writer.code().body[k];
      // A float32 sum is carried in float64, so that its error does not grow with the pieces.
      const bool is_widened = scan.dtype == DType::kF32 && scan.primitive == Primitive::kAdd;
      const std::string carry = numbered("carry", k);
      const Expression values = numbered("v", k);
      carries += code::variable(is_widened ? DType::kF64 : scan.dtype, carry, writer.identity(k));
      piece += code::Effect{Expression("scan_piece")
                                .of("Team", schedule.width)(schedule.width > 1 ? values[0] : values,
                                                            carry, writer.identity(k),
                                                            writer.combiner(k))};
    }
  }
  const Expression goes_on =
      code::either(code::equal("first", 0), Expression("first") < code::index(writer.code().count));
  code::Block body = code::sequence(
      std::move(carries),
      code::Comment{"Every lane takes part in every piece, and an empty row still has one."},
      code::Loop{"Index", "first", 0, goes_on, "Team::kLanes", std::move(piece)});
  return one_launch(writer.part(std::move(body), writer.sweeps().list));
}

}  // namespace kfuse
