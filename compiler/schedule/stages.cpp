#include "compiler/schedule/stages.h"

#include "compiler/schedule/loop_facts.h"

namespace kfuse {
namespace {

using code::Block;
using code::constant;
using code::Expression;
using code::sequence;
using enum Instruction::Kind;

// The bands that a thread loads at a time.
constexpr int kBandsInFlight = 8;

int length_of(const FlatPart& flat) { return static_cast<int>(flat.row_length.constant_term()); }

std::vector<int> accesses_of(const Staging& staging, const Form& form) {
  return staging.band ? find_crossing(form.flat()) : find_dense(form);
}

// The elements from one staged row to the next. Bands are padded so that those of a warp, each with
// a few neighbouring positions, lie in different banks.
int pitch_of(const Instruction& access, const Staging& staging, const FlatPart& flat) {
  if (!staging.band) return length_of(flat);
  const int bytes = bytes_of(access.dtype);
  const int unit = std::max({4, bytes, kWarpSize * bytes / staging.rows});
  return static_cast<int>(divide_up(length_of(flat) * bytes, unit) | 1) * unit / bytes;
}

int bytes_of_stages(std::span<const int> accesses, const Staging& staging, const FlatPart& flat) {
  int64_t vectors = 0;
  for (const int k : accesses) {
    const Instruction& x = flat.body[k];
    vectors +=
        divide_up(staging.rows * pitch_of(x, staging, flat) * bytes_of(x.dtype), kVectorBytes);
  }
  return static_cast<int>(vectors) * kVectorBytes;
}

// A run moves each byte once, in whole vectors.
Work work_of_runs(std::span<const int> accesses, const FlatPart& flat, double rows) {
  constexpr double kInstructionsAVector = 4;
  Work work;
  for (const int k : accesses) work.bytes += rows * length_of(flat) * bytes_of(flat.body[k].dtype);
  work.memory_bytes = work.bytes;
  work.sectors = work.bytes / kSectorBytes;
  work.instructions = work.bytes / kVectorBytes * kInstructionsAVector;
  return work;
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

std::vector<int> find_dense(const Form& form) {
  const FlatPart& flat = form.flat();
  const Expr position = Expr::variable(kRowVariable, flat.row_count) * flat.row_length +
                        Expr::variable(kVectorVariable, flat.row_length);
  std::vector<int> dense;
  for (int k = 0; k < std::ssize(flat.body); ++k) {
    const Instruction& x = flat.body[k];
    if (flat.is_full_size[k] && x.index == position && x.guard.empty() &&
        form.buffers()[x.buffer].alignment >= kVectorBytes) {
      dense.push_back(k);
    }
  }
  return dense;
}

int shared_bytes_of(const Staging& staging, const Form& form) {
  return bytes_of_stages(accesses_of(staging, form), staging, form.flat());
}

Work work_of_stages(const StagedRows& schedule, const Form& form, TeamCounter& counter) {
  const auto& [along, staging] = schedule;
  const FlatPart& flat = form.flat();
  const std::vector<int> accesses = accesses_of(staging, form);
  int64_t round_trips = 1;
  if (staging.band) {
    const int bands = staging.rows / *staging.band;
    counter.add_along({*staging.band, Cut::Kind::kAcross}, accesses, std::min(bands, kWarpSize));
    round_trips = divide_up(bands * length_of(flat), kStagingThreads * kBandsInFlight) +
                  staging.rows / along.team.rows;
  }
  for (const Sweep& sweep : form.sweeps(true).list) counter.add_sweep(sweep, 1, accesses);
  Work work = counter.take_rows(1, along.held * along.cut.width * form.sweeps(true).words, 0);
  if (!staging.band) work.add(work_of_runs(accesses, flat, counter.rows()));
  work.blocks = std::ceil(counter.rows() / staging.rows);
  work.round_trips = work.blocks * static_cast<double>(round_trips);
  work.shared_bytes = shared_bytes_of(staging, form);
  return work;
}

// A staged row has the first elements of all its vectors, then the second, and so on. So
// neighbouring lanes read neighbouring elements.
StageWriter::StageWriter(const StagedRows& schedule, const Form& form, TeamWriter& team,
                         const Pointers& pointers)
    : schedule_(schedule),
      form_(form),
      team_(team),
      pointers_(pointers),
      accesses_(accesses_of(schedule.staging, form)) {
  const int width = schedule.along.cut.width;
  const Expression position =
      width > 1 ? Expression("e") * (length_of(form.flat()) / width) + "vector" : "vector";
  for (const int k : accesses_) {
    const Instruction& x = form.flat().body[k];
    const int pitch = pitch_of(x, schedule.staging, form.flat());
    const Expression element = stage(k)[(Expression("row") - "first_staged") * pitch + position];
    if (x.kind == kLoad) {
      team.vectors().replace_load(k, element);
    } else {
      team.vectors().replace_store(k, element);
    }
  }
}

Block StageWriter::staged(Block sweeps) const {
  const auto move = [&](Instruction::Kind kind) {
    return schedule_.staging.band ? move_bands(kind) : move_runs(kind);
  };
  const Expression first = "first_staged";
  return sequence(
      move(kLoad), code::Barrier::kBlock,
      code::Loop{"Index", "first_row", first,
                 Expression("first_row") < first + schedule_.staging.rows, "Team::kRows",
                 team_.another_row("first_row", std::move(sweeps)), code::Loop::Unrolling::kNone},
      code::Barrier::kBlock, move(kStore));
}

void StageWriter::finish(PartCode& part) const {
  part.dynamic_shared_bytes = shared_bytes_of(schedule_.staging, form_);
  part.safe_overwrites = find_safe_overwrites(form_.cut(schedule_.along.cut), team_.sweeps().list,
                                              {.shared_accesses = accesses_});
}

Expression StageWriter::stage(int k) const {
  const std::span earlier(accesses_.begin(), std::ranges::find(accesses_, k));
  return Expression("stash").of(form_.flat().body[k].dtype)(
      bytes_of_stages(earlier, schedule_.staging, form_.flat()));
}

Block StageWriter::move_runs(Instruction::Kind kind) const {
  const FlatPart& flat = form_.flat();
  const Expression copy =
      Expression("copy_by_block").of(kStagingThreads, schedule_.staging.rows * length_of(flat));
  const Expression start = Expression("first_staged") * length_of(flat);
  const Expression left = code::index(flat.row_count * flat.row_length) - start;
  Block block;
  for (const int k : accesses_) {
    if (flat.body[k].kind != kind) continue;
    const Expression run = pointers_.to(flat.body[k].buffer, kind == kStore) + start;
    block += code::Effect{kind == kLoad ? copy(stage(k), run, left) : copy(run, stage(k), left)};
  }
  return block;
}

Block StageWriter::move_bands(Instruction::Kind kind) const {
  const FlatPart& flat = form_.flat();
  const int width = *schedule_.staging.band;
  const VectorWriter writer(form_.cut({width, Cut::Kind::kAcross}).vectors, form_.sweeps(false),
                            pointers_, {});
  const Expression first = Expression("band") * width;
  Block moves;
  for (const int k : accesses_) {
    const Instruction& x = flat.body[k];
    if (x.kind != kind) continue;
    const Expression staged = stage(
        k)[(width > 1 ? first + "e" : first) * pitch_of(x, schedule_.staging, flat) + "position"];
    const std::string whole = numbered("x", k);
    const Expression element = width > 1 ? Expression(whole)["e"] : whole;
    const Expression type = width > 1 ? Expression("Vector").of(x.dtype, width) : x.dtype;
    moves += kind == kLoad
                 ? sequence(constant(type, whole, writer.hoisted_expression(k)),
                            writer.for_each_element(sequence(code::Assignment{staged, element})))
                 : sequence(code::variable(type, whole),
                            writer.for_each_element(sequence(code::Assignment{element, staged})),
                            writer.store_vector(k, whole));
  }
  if (moves.empty()) return moves;
  const int bands = schedule_.staging.rows / width;
  const int row_width = schedule_.along.cut.width;
  const int vectors = length_of(flat) / row_width;
  const Expression thread = Expression("int")("threadIdx.x");
  const Expression position = "position";
  const code::Loop columns{
      "int",
      "position",
      thread / bands,
      position < length_of(flat),
      kStagingThreads / bands,
      sequence(constant("Index", "vector", position % vectors * row_width + position / vectors),
               std::move(moves)),
      code::Loop::Unrolling::kEightfold};
  return code::scoped(
      sequence(code::Comment{"Neighbouring threads take neighbouring bands of rows."},
               constant("int", "band", thread % bands),
               constant("Index", "row", Expression("first_staged") / width + "band"),
               code::only_where({Expression("row") < code::index(floor_div(flat.row_count, width))},
                                sequence(columns))));
}

}  // namespace kfuse
