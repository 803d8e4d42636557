#include "compiler/schedule/teams.h"

#include "compiler/schedule/team_writer.h"

#include "compiler/ir/saturating.h"
#include "compiler/schedule/rewrites.h"

namespace kfuse {

// A width that divides the length keeps the start of every row aligned.
Cut cut_rows(const Form& form, const Setting& setting) {
  // In a shorter row, the edges would cost what the vectors save.
  constexpr int kMinPeeledVectors = 16;
  const FlatPart& flat = form.flat();
  const int preferred = flat.is_strided ? 1 : preferred_width(flat);
  const int width = dividing_width(flat.row_length, preferred);
  // A vector that might span two runs would be accessed an element at a time.
  if (flat.run % width != 0 && flat.run > 1) return {dividing_width(flat.run, width)};
  // Peeling leaves operands that are broadcast across the rows unaligned, so it must gain more than
  // a factor of two. A scan needs its elements in order.
  const bool peels = width < preferred / 2 &&
                     setting.lengths.typical >= kMinPeeledVectors * preferred &&
                     !flat.has(Instruction::Kind::kScan) && can_peel(flat, form.buffers());
  return peels ? Cut{preferred, Cut::Kind::kPeeled} : Cut{width};
}

int lanes_for_row(Cut cut, const Setting& setting) {
  const int64_t vectors = setting.lengths.typical / cut.width;
  // A lane takes at most one element of the edges.
  const int for_edges = cut.kind == Cut::Kind::kPeeled ? 2 * cut.width : 1;
  // Rather than leave lanes idle, which has fewer loads in flight, the others take more.
  const int for_short_row =
      vectors <= 4
          ? power_of_two_for(vectors, 1, 4)
          : static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(vectors, kWarpSize)));
  const int for_long_row = power_of_two_for(
      divide_up(vectors * cut.width, kPreferredLaneElements * 5 / 4), 1, kMaxLanes);
  return std::max({for_edges, for_short_row, for_long_row});
}

Team row_team(int lanes, const Setting& setting) {
  return {lanes, std::max(setting.threads / lanes, 1)};
}

// A block is a cache line wide, or a warp if that still leaves blocks for all multiprocessors.
Columns cut_columns(const Form& form, int widest, const Setting& setting) {
  constexpr int kLineBytes = 128;
  constexpr int kFewestTeams = 8;
  const FlatPart& flat = form.flat();
  Cut cut{dividing_width(flat.row_count, widest), Cut::Kind::kAcross};
  if (!form.cut(cut).vectors.is_vectorized(flat.leader)) cut.width = 1;
  const int band_bytes = cut.width * bytes_of(flat.body[flat.leader].dtype);
  const bool has_many = likely(bands_of(flat, cut)) >= kWarpSize * setting.target.multiprocessors;
  const int teams =
      has_many ? kWarpSize : std::clamp(kLineBytes / band_bytes, kFewestTeams, kWarpSize);
  return {cut, power_of_two_for(estimate(bands_of(flat, cut)), 1, teams)};
}

// A block is at least a sector wide. Memory serves such pieces badly, so the tensor must fit the
// cache.
std::optional<Columns> narrow_columns(const Form& form, Columns columns, const Setting& setting) {
  const FlatPart& flat = form.flat();
  const int band_bytes = columns.cut.width * bytes_of(flat.body[flat.leader].dtype);
  const int64_t bands = likely(bands_of(flat, columns.cut));
  const double bytes =
      static_cast<double>(bands) * band_bytes * static_cast<double>(setting.lengths.typical);
  if (!setting.owns_launch || !stays_in_cache(bytes, setting.target)) return std::nullopt;
  const int wide = columns.least_teams;
  while (columns.least_teams > 2 && columns.least_teams * band_bytes > kSectorBytes &&
         2 * divide_up(bands, columns.least_teams) <= setting.target.multiprocessors) {
    columns.least_teams /= 2;
  }
  return columns.least_teams < wide ? std::optional(columns) : std::nullopt;
}

Team column_team(int lanes, const Columns& columns, const Setting& setting) {
  return {lanes, std::max(setting.threads / lanes, columns.least_teams), true};
}

int accumulator_words(const FlatPart& flat, Cut cut) {
  int words = 0;
  for (const Instruction& x : flat.body) {
    if (x.kind == Instruction::Kind::kReduce) words += accumulator_words(x);
  }
  return words * (cut.kind == Cut::Kind::kAcross ? cut.width : 1);
}

double bytes_a_block(const Team& team, Cut cut, const FlatPart& flat, int64_t length) {
  int element_bytes = 0;
  for (size_t k = 0; k < flat.body.size(); ++k) {
    if (flat.is_full_size[k]) element_bytes += bytes_of(flat.body[k].dtype);
  }
  const int band = cut.kind == Cut::Kind::kAcross ? cut.width : 1;
  return static_cast<double>(length) * std::max(element_bytes, 1) * band * team.rows;
}

int count_pieces(const Team& team, Cut cut, const Form& form, const Setting& setting) {
  const FlatPart& flat = form.flat();
  const Target& target = setting.target;
  const auto piece_bytes =
      std::bit_ceil(static_cast<uint64_t>(bytes_for_one_block(target.launch_ns / 4)));
  double pieces =
      bytes_a_block(team, cut, flat, setting.lengths.typical) / static_cast<double>(piece_bytes);
  if (pieces < 8) return 1;
  const int64_t blocks = std::max<int64_t>(divide_up(likely(bands_of(flat, cut)), team.rows), 1);
  const int64_t threads = saturating_mul(blocks, team.threads());
  // Many accumulators leave room for few threads, and take each of those long to combine.
  constexpr int kThreadsWithManyAccumulators = 512;
  const int64_t enough =
      has_many_accumulators(flat, cut)
          ? target.multiprocessors * kThreadsWithManyAccumulators / threads
          : divide_up(2 * target.multiprocessors * target.threads_per_multiprocessor, threads);
  return static_cast<int>(std::clamp(static_cast<double>(enough), 1.0, pieces));
}

const Form& streamed_form(const Form& form, bool is_online, bool is_spread) {
  const Form* online =
      is_online ? form.rewritten("online", [&] { return go_online(form.flat()); }) : nullptr;
  const Form& rows = *(online != nullptr ? online : &form);
  return *(is_spread ? rows.rewritten("spread", [&] { return spread_runs(rows.flat()); }) : &rows);
}

std::vector<int> find_repeated_loads(const Form& streamed) {
  std::vector<int> repeated;
  for (int k = 0; k < std::ssize(streamed.flat().body); ++k) {
    const auto makes_it = [&](const Sweep& x) { return std::ranges::binary_search(x.along, k); };
    if (streamed.flat().is_full_size[k] &&
        std::ranges::count_if(streamed.sweeps(false).list, makes_it) > 1) {
      repeated.push_back(k);
    }
  }
  return repeated;
}

}  // namespace kfuse
