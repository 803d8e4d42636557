// The schedule of rows in registers, some of whose tensors are transposed.
#include "compiler/schedule/staged.h"

#include "compiler/schedule/loop_facts.h"
#include "compiler/schedule/teams.h"

namespace kfuse {
namespace {

using code::Block;
using code::constant;
using code::Expression;
using code::sequence;

constexpr int kStagingThreads = 256;
// The bands that a thread loads at a time.
constexpr int kBandsInFlight = 8;

// A staged row has the first elements of all its vectors, then the second, and so on. It takes an
// odd number of words, so neither neighbouring lanes nor neighbouring rows meet in a bank.
int pitch_of(const Instruction& access, const FlatPart& flat) {
  const int bytes = bytes_of(access.dtype);
  const int word = std::max(bytes, 4);
  return static_cast<int>(divide_up(flat.row_length.constant_term() * bytes, word) | 1) * word /
         bytes;
}

int bytes_of_stage(const Instruction& access, const FlatPart& flat, int rows) {
  const int bytes = rows * pitch_of(access, flat) * bytes_of(access.dtype);
  return static_cast<int>(divide_up(bytes, kVectorBytes)) * kVectorBytes;
}

int shared_bytes_for(std::span<const int> crossing, const FlatPart& flat, int rows) {
  int bytes = 0;
  for (const int k : crossing) bytes += bytes_of_stage(flat.body[k], flat, rows);
  return bytes;
}

Cut cut_of(const Staging& staging) { return {staging.width, Cut::Kind::kAcross}; }

int widest_band(std::span<const int> crossing, const Form& form, int widest) {
  for (int width = dividing_width(form.flat().row_count, widest); width > 1; width /= 2) {
    const VectorCode& bands = form.cut(cut_of({0, width})).vectors;
    if (std::ranges::all_of(
            crossing, [&](int k) { return bands.placements[k].kind == Placement::kContiguous; })) {
      return width;
    }
  }
  return 1;
}

}  // namespace

std::vector<int> find_crossing(const FlatPart& flat) {
  std::vector<int> crossing;
  bool has_row = false;
  for (int k = 0; k < std::ssize(flat.body); ++k) {
    const Instruction& x = flat.body[k];
    if (!flat.is_full_size[k] || x.variables() >> kFirstSubscript != 0) continue;
    const Strides strides = typical_strides(x.index, 2);
    has_row |= strides[kVectorVariable] == 1;
    if (strides[kRowVariable] == 1 && strides[kVectorVariable] != 1) crossing.push_back(k);
  }
  return has_row ? crossing : std::vector<int>();
}

std::optional<StagedRows> stage_rows(const Form& form, int lane_elements, const Setting& setting) {
  const FlatPart& flat = form.flat();
  const int64_t length = flat.row_length.constant().value_or(0);
  if (!setting.owns_launch || length < 2 || length > kStagingThreads * lane_elements)
    return std::nullopt;
  const std::vector<int> crossing = find_crossing(flat);
  if (crossing.empty()) return std::nullopt;
  const Cut cut{dividing_width(length, preferred_width(flat))};
  const int lanes =
      std::max(power_of_two_for(length / cut.width / 2, 1, kWarpSize),
               power_of_two_for(divide_up(length, lane_elements), 1, kStagingThreads));
  const Team team{lanes, kStagingThreads / lanes};
  int narrowest = kVectorBytes;
  int room = setting.target.shared_bytes_per_block;
  for (const int k : crossing) narrowest = std::min(narrowest, bytes_of(flat.body[k].dtype));
  for (const Instruction& x : flat.body)
    room -= x.kind == Instruction::Kind::kReduce ? kWarpSize * kVectorBytes : 0;
  // Two sectors of each column if two blocks then fit a multiprocessor, or else one.
  for (const int sectors : {2, 1}) {
    const int rows = std::max(sectors * kSectorBytes / narrowest, team.rows);
    if (shared_bytes_for(crossing, flat, rows) * sectors > room) continue;
    return StagedRows{{team, cut, static_cast<int>(divide_up(length / cut.width, lanes))},
                      {rows, widest_band(crossing, form, kVectorBytes / narrowest)}};
  }
  return std::nullopt;
}

Work work_of_stages(const StagedRows& schedule, const Form& form, TeamCounter& counter) {
  const auto& [along, staging] = schedule;
  const FlatPart& flat = form.flat();
  const std::vector<int> crossing = find_crossing(flat);
  const int bands = staging.rows / staging.width;
  counter.add_along(cut_of(staging), crossing, std::min(bands, kWarpSize));
  for (const Sweep& sweep : form.sweeps(true).list) counter.add_sweep(sweep, 1, crossing);
  const int64_t round_trips =
      divide_up(bands * flat.row_length.constant_term(), kStagingThreads * kBandsInFlight) +
      staging.rows / along.team.rows;
  Work work = counter.take_rows(1, along.held * along.cut.width * form.sweeps(true).words, 0);
  work.blocks = std::ceil(counter.rows() / staging.rows);
  work.round_trips = work.blocks * static_cast<double>(round_trips);
  work.shared_bytes = shared_bytes_for(crossing, flat, staging.rows);
  return work;
}

StageWriter::StageWriter(const StagedRows& schedule, const Form& form, TeamWriter& team,
                         const Pointers& pointers)
    : schedule_(schedule),
      form_(form),
      team_(team),
      crossing_(find_crossing(form.flat())),
      bands_(form.cut(cut_of(schedule.staging)).vectors, form.sweeps(false), pointers, {}) {
  const Expression element = schedule.along.cut.width > 1 ? Expression("e") : 0;
  for (const int k : crossing_) {
    const Expression staged = slot(k, Expression("row") - "first_staged", element, "vector");
    if (form.flat().body[k].kind == Instruction::Kind::kLoad) {
      team.vectors().replace_load(k, staged);
    } else {
      team.vectors().replace_store(k, staged);
    }
  }
}

Block StageWriter::one_stage(Block sweeps) const {
  const int width = schedule_.staging.width;
  const int row_width = schedule_.along.cut.width;
  const Expression band = Expression("band") * width;
  Block loads;
  Block stores;
  for (const int k : crossing_) {
    const Expression staged =
        slot(k, width > 1 ? band + "e" : band, Expression("vector") % row_width,
             Expression("vector") / row_width);
    const std::string whole = numbered("x", k);
    const Expression element = width > 1 ? Expression(whole)["e"] : whole;
    const DType dtype = form_.flat().body[k].dtype;
    const Expression type = width > 1 ? Expression("Vector").of(dtype, width) : dtype;
    if (form_.flat().body[k].kind == Instruction::Kind::kLoad) {
      loads += sequence(constant(type, whole, bands_.hoisted_expression(k)),
                        bands_.for_each_element(sequence(code::Assignment{staged, element})));
    } else {
      stores += sequence(code::variable(type, whole),
                         bands_.for_each_element(sequence(code::Assignment{element, staged})),
                         bands_.store_vector(k, whole));
    }
  }
  const Expression first = "first_staged";
  Block body = for_each_band(std::move(loads));
  body += sequence(
      code::Barrier::kBlock,
      code::Loop{"Index", "first_row", first,
                 Expression("first_row") < first + schedule_.staging.rows, "Team::kRows",
                 team_.another_row("first_row", std::move(sweeps)), code::Loop::Unrolling::kNone},
      code::Barrier::kBlock);
  return sequence(std::move(body), for_each_band(std::move(stores)));
}

void StageWriter::finish(PartCode& part) const {
  part.dynamic_shared_bytes = shared_bytes_for(crossing_, form_.flat(), schedule_.staging.rows);
  part.safe_overwrites = find_safe_overwrites(form_.cut(schedule_.along.cut), team_.sweeps().list,
                                              {.shared_accesses = crossing_});
}

Expression StageWriter::slot(int k, const Expression& row, const Expression& lane_element,
                             const Expression& vector) const {
  const FlatPart& flat = form_.flat();
  const std::span earlier(crossing_.begin(), std::ranges::find(crossing_, k));
  const Expression stage = Expression("stash").of(flat.body[k].dtype)(
      shared_bytes_for(earlier, flat, schedule_.staging.rows));
  const auto vectors =
      static_cast<int>(flat.row_length.constant_term() / schedule_.along.cut.width);
  return stage[row * pitch_of(flat.body[k], flat) + lane_element * vectors + vector];
}

Block StageWriter::for_each_band(Block body) const {
  if (body.empty()) return body;
  const auto& [rows, width] = schedule_.staging;
  const int bands = rows / width;
  const FlatPart& flat = form_.flat();
  const Expression thread = Expression("int")("threadIdx.x");
  const code::Loop columns{"Index",
                           "vector",
                           thread / bands,
                           Expression("vector") < static_cast<int>(flat.row_length.constant_term()),
                           kStagingThreads / bands,
                           std::move(body),
                           code::Loop::Unrolling::kEightfold};
  return code::scoped(
      sequence(code::Comment{"Neighbouring threads take neighbouring bands of rows."},
               constant("int", "band", thread % bands),
               constant("Index", "row", Expression("first_staged") / width + "band"),
               code::only_where({Expression("row") < code::index(floor_div(flat.row_count, width))},
                                sequence(columns))));
}

Proposals propose_staged(const Form& form, const Setting& setting) {
  if (!only_reduces_rows(form)) return {};
  const int words = std::max(form.sweeps(true).words, 1);
  const std::optional<StagedRows> staged =
      stage_rows(form, std::min(kPreferredLaneElements, 96 / words), setting);
  return staged ? Proposals{*staged} : Proposals();
}

Works work_of(const StagedRows& schedule, const Form& form, const Setting& setting) {
  TeamCounter counter(form, setting.lengths.typical, schedule.along.team, schedule.along.cut);
  return {work_of_stages(schedule, form, counter)};
}

PartCodes code_of(const StagedRows& schedule, const Form& form, Pointers& pointers) {
  const auto& [team, cut, held, cluster_blocks] = schedule.along;
  TeamWriter writer(form,
                    {.team = team, .cut = cut, .held = held, .rows_at_once = schedule.staging.rows},
                    pointers);
  const StageWriter stages(schedule, form, writer, pointers);
  PartCode part = writer.part_of_teams(
      sequence(constant("Index", "first_staged", Expression("block") * schedule.staging.rows),
               stages.one_stage(resident_sweeps(writer, false))),
      writer.sweeps().list);
  part.blocks = ceil_div(writer.row_count(), schedule.staging.rows);
  stages.finish(part);
  return one_launch(std::move(part));
}

}  // namespace kfuse
