// The schedule of rows that stay in registers.
#include "compiler/ir/saturating.h"
#include "compiler/schedule/team_counter.h"
#include "compiler/schedule/team_writer.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

// The schedule with these teams, if the longest row fits their registers.
std::optional<ResidentRows> try_to_hold(const Form& form, const Setting& setting, Team team,
                                        Cut cut, int blocks = 1,
                                        int most_elements = 2 * kPreferredLaneElements) {
  const int along = cut.kind == Cut::Kind::kAcross ? 1 : cut.width;
  const int64_t vectors = divide_up(setting.lengths.most / along, team.lanes * blocks);
  const int64_t elements = saturating_mul(vectors, cut.width);
  const int64_t words = saturating_mul(elements, std::max(form.sweeps(true).words, 1));
  const int registers = std::min(setting.target.max_registers_per_thread,
                                 setting.target.registers_per_block / team.threads());
  // The other half of the registers holds addresses and temporaries.
  if (elements > most_elements || words > registers / 2) return std::nullopt;
  return ResidentRows{team, cut, static_cast<int>(std::max<int64_t>(vectors, 1)), blocks};
}

// Narrower vectors are worth it only to spare a second read.
Proposals hold_columns(const Form& form, const Setting& setting) {
  const bool is_read_again = std::ranges::count(form.sweeps(true).is_kept, true) > 0;
  for (int width = preferred_width(form.flat()); width > 0; width = is_read_again ? width / 2 : 0) {
    const Columns columns = cut_columns(form, width, setting);
    const int64_t elements = saturating_mul(setting.lengths.typical, columns.cut.width);
    const int lanes =
        power_of_two_for(elements / kPreferredLaneElements, 1, kMaxLanes / columns.least_teams);
    if (auto held = try_to_hold(form, setting, column_team(lanes, columns, setting), columns.cut))
      return {*held};
  }
  return {};
}

// A cluster pays only where a streamed row would be read twice.
Proposals hold_in_cluster(const Form& form, const Setting& setting, Cut cut) {
  const int most = setting.owns_launch ? setting.target.max_cluster_blocks : 1;
  if (most == 1 || find_repeated_loads(streamed_form(form, may_go_online(setting))).empty())
    return {};
  for (int blocks = 2; blocks <= most; blocks *= 2) {
    const int elements = kPreferredLaneElements * (blocks == most ? 2 : 1);
    if (auto held = try_to_hold(form, setting, {kMaxLanes}, cut, blocks, elements)) return {*held};
  }
  return {};
}

}  // namespace

Proposals propose_resident(const Form& form, const Setting& setting) {
  if (!only_reduces_rows(form)) return {};
  if (suits_columns(form.flat())) return hold_columns(form, setting);
  const Cut cut = cut_rows(form, setting);
  const int preferred = lanes_for_row(cut, setting);
  const size_t wanted = setting.wants_near_ties ? 2 : 1;
  Proposals proposals;
  const auto offer = [&](int lanes) {
    if (auto held = try_to_hold(form, setting, row_team(lanes, setting), cut))
      proposals.emplace_back(*held);
  };
  for (int lanes = preferred; lanes <= kMaxLanes && proposals.size() < wanted; lanes *= 2)
    offer(lanes);
  if (setting.wants_near_ties && preferred > kWarpSize) offer(preferred / 2);
  if (proposals.empty() || (setting.wants_near_ties && preferred >= kMaxLanes / 4))
    std::ranges::move(hold_in_cluster(form, setting, cut), std::back_inserter(proposals));
  return proposals;
}

// A group lies within one vector of each of some lanes of a warp. No other schedule can reduce one.
Proposals propose_grouped(const Form& form, const Setting& setting) {
  const std::vector<Instruction>& body = form.part().body;
  const auto reduction =
      std::ranges::find(body, Instruction::Kind::kReduceGroups, &Instruction::kind);
  if (reduction == body.end()) return {};
  const auto group = static_cast<int>(reduction->index.constant_term());
  const Cut cut{std::clamp(preferred_width(form.flat()), group / kWarpSize, group)};
  const int lanes = lanes_for_row(cut, setting);
  const auto held = static_cast<int>(divide_up(setting.lengths.most / cut.width, lanes));
  return {ResidentRows{row_team(lanes, setting), cut, held}};
}

// A block waits for its loads in each sweep that has any, and at each of a cluster's barriers.
Works work_of(const ResidentRows& schedule, const Form& form, const Setting& setting) {
  constexpr double kBarrierTrips = 0.25;  // It does not leave the chip.
  const Sweeps& sweeps = form.sweeps(true);
  const auto loads = [&](int k) { return form.flat().body[k].kind == Instruction::Kind::kLoad; };
  TeamCounter counter(form, setting.lengths.typical, schedule.team, schedule.cut);
  double round_trips = 0;
  for (const Sweep& sweep : sweeps.list) {
    counter.add_sweep(sweep, schedule.cluster_blocks);
    if (std::ranges::any_of(sweep.along, loads)) ++round_trips;
    if (schedule.cluster_blocks > 1) round_trips += kBarrierTrips;
  }
  return {counter.take_rows(schedule.cluster_blocks,
                            schedule.held * schedule.cut.width * sweeps.words, round_trips)};
}

code::Block resident_sweeps(const TeamWriter& writer, bool is_cluster) {
  code::Block body;
  for (const Sweep& sweep : writer.sweeps().list) {
    body += code::Comment{};
    // The peers have read this block's accumulators, so it may end.
    if (is_cluster && &sweep == &writer.sweeps().list.back()) body += code::Barrier::kCluster;
    body += code::sequence(writer.begin(sweep),
                           writer.sweep_held(sweep, "lane", writer.holds_whole_rows()),
                           writer.end(sweep));
  }
  return body;
}

PartCodes code_of(const ResidentRows& schedule, const Form& form, Pointers& pointers) {
  const bool is_cluster = schedule.cluster_blocks > 1;
  const TeamWriter writer(form,
                          {.team = schedule.team,
                           .cut = schedule.cut,
                           .held = schedule.held,
                           .blocks_per_row = schedule.cluster_blocks,
                           .is_cluster = is_cluster},
                          pointers);
  return one_launch(writer.part(resident_sweeps(writer, is_cluster), writer.sweeps().list));
}

}  // namespace kfuse
