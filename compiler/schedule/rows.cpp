// The schedules of parts that reduce or scan along their rows.
#include <cmath>

#include "compiler/ir/saturating.h"
#include "compiler/schedule/parts.h"
#include "compiler/schedule/rewrites.h"

namespace kfuse {
namespace {

using enum Instruction::Kind;
using Passage = RowSchedule::Passage;

// Above this, a thread has too few registers to hold a useful part of a row.
constexpr int kMaxLanes = 512;
// A lane holds about this many elements while there is the choice of more lanes.
constexpr int kPreferredLaneElements = 32;
// The share of a thread's registers that may hold the row. The rest are addresses and temporaries.
constexpr double kRowShareOfRegisters = 0.5;
// In a shorter row, the edges would cost what the vectors save.
constexpr int kMinPeeledVectors = 16;

// What a reduction keeps while it runs, in values of its dtype.
int state_words(const Instruction& reduction) {
  switch (reduction.total) {
    case Instruction::Total::kCombined: return 1;
    case Instruction::Total::kExponentials: return 2;
    case Instruction::Total::kPlainMean: return 3;
    case Instruction::Total::kSquares:
    case Instruction::Total::kMean: return 4;
  }
  return 1;
}

class RowScheduler {
 public:
  RowScheduler(FlatPart flat, const RowLengths& lengths, PartContext& context)
      : flat_(std::move(flat)),
        lengths_(lengths),
        context_(context),
        target_(context.options.target) {}

  std::vector<ScheduledPart> run() && {
    // With few rows, most of a warp that took one row a thread would have none.
    rows_.is_interleaved = flat_.is_strided && estimate(flat_.row_count) >= kWarpSize / 2;
    part_.sweeps = plan_sweeps(flat_, true);
    if (flat_.has(kScan)) {
      assign_scan_teams();
    } else if (!(rows_.is_interleaved ? hold_columns() : hold_rows())) {
      assign_long_rows();
    }
    if (rows_.partials > 0) return split_into_launches();
    return {finished(std::move(part_), std::move(rows_))};
  }

 private:
  ScheduledPart finished(ScheduledPart part, RowSchedule rows) const {
    part.threads = threads_for(rows.lanes);
    rows.row_count = bands();
    rows.rows_per_block = part.threads / rows.lanes;
    part.blocks = ceil_div(rows.row_count, rows.rows_per_block) * rows.blocks_per_row;
    part.schedule = std::move(rows);
    return part;
  }

  Expr bands() const { return floor_div(flat_.row_count, band_width_); }
  int threads_for(int lanes) const { return std::max(context_.threads, lanes * least_rows_); }

  // A width that divides the length keeps the start of every row aligned.
  void cut_rows() {
    const int preferred = flat_.is_strided ? 1 : preferred_width(flat_);
    const int width = dividing_width(flat_.row_length, preferred);
    // Peeling leaves operands that are broadcast across the rows unaligned, so it must gain more
    // than a factor of two. A scan needs its elements in order.
    if (width < preferred / 2 && lengths_.typical >= kMinPeeledVectors * preferred &&
        !flat_.has(kScan)) {
      if (std::optional<PeeledRows> peeled = peel(flat_, context_.buffers, preferred)) {
        rows_.head = std::move(peeled->head);
        part_.vectors = std::move(peeled->aligned);
        part_.rest = std::move(peeled->edges);
        return;
      }
    }
    part_.vectors = whole_vectors(flat_, context_.buffers, width);
  }

  // A block is a cache line wide, or a warp if that still leaves blocks for all multiprocessors.
  void cut_columns(int widest) {
    constexpr int kLineBytes = 128;
    constexpr int kMinBands = 8;
    band_width_ = dividing_width(flat_.row_count, widest);
    while (band_width_ > 1 && estimate(bands()) < kMinBands) band_width_ /= 2;
    part_.vectors = columnwise(flat_, context_.buffers, band_width_);
    if (!part_.vectors.is_vectorized(flat_.leader)) {
      part_.vectors = columnwise(flat_, context_.buffers, band_width_ = 1);
    }
    const int band_bytes = band_width_ * bytes_of(flat_.body[flat_.leader].dtype);
    least_rows_ = estimate(bands()) >= kWarpSize * target_.multiprocessors
                      ? kWarpSize
                      : std::clamp(kLineBytes / band_bytes, kMinBands, kWarpSize);
  }

  // Makes the row resident in so many lanes of so many blocks, if it fits their registers.
  bool try_to_hold(int lanes, int blocks = 1, int most_elements = 2 * kPreferredLaneElements) {
    const int width = part_.vectors.width;
    const int64_t vectors = divide_up(lengths_.most / (width / band_width_), lanes * blocks);
    const int64_t elements = saturating_mul(vectors, width);
    const int64_t words = saturating_mul(elements, std::max(part_.sweeps.words, 1));
    const int registers = std::min(target_.max_registers_per_thread,
                                   target_.registers_per_block / threads_for(lanes));
    if (elements > most_elements || static_cast<double>(words) > registers * kRowShareOfRegisters) {
      return false;
    }
    rows_.lanes = lanes;
    rows_.blocks_per_row = blocks;
    rows_.passage = Passage::kResident;
    rows_.held = static_cast<int>(std::max<int64_t>(vectors, 1));
    return true;
  }

  // Neighbouring lanes take neighbouring vectors, and combine by shuffles.
  bool hold_rows() {
    cut_rows();
    const int width = part_.vectors.width;
    const int64_t vectors = lengths_.typical / width;
    // A lane takes at most one element of the edges.
    const int for_edges = part_.rest ? 2 * width : 1;
    // Rather than leave lanes idle, which has fewer loads in flight, the others take more.
    const int for_short_row =
        vectors <= 4
            ? power_of_two_for(vectors, 1, 4)
            : static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(vectors, kWarpSize)));
    const int for_long_row =
        power_of_two_for(divide_up(vectors * width, kPreferredLaneElements * 5 / 4), 1, kMaxLanes);
    rows_.lanes = std::max({for_edges, for_short_row, for_long_row});
    for (int lanes = rows_.lanes; lanes <= kMaxLanes; lanes *= 2) {
      if (try_to_hold(lanes)) return true;
    }
    return false;
  }

  // Narrower vectors are worth it only to spare a second read.
  bool hold_columns() {
    const int preferred = preferred_width(flat_);
    const bool is_read_again = std::ranges::count(part_.sweeps.is_kept, true) > 0;
    for (int width = preferred; width > 0; width = is_read_again ? width / 2 : 0) {
      cut_columns(width);
      const int64_t elements = saturating_mul(lengths_.typical, band_width_);
      rows_.lanes = power_of_two_for(elements / kPreferredLaneElements, 1, kMaxLanes / least_rows_);
      if (try_to_hold(rows_.lanes)) return true;
    }
    return false;
  }

  // A column is scanned by one thread, so that a warp reads neighbouring ones.
  void assign_scan_teams() {
    cut_rows();
    const int64_t vectors = lengths_.typical / part_.vectors.width;
    rows_.lanes = rows_.is_interleaved ? 1 : power_of_two_for(vectors, 1, kMaxLanes);
    rows_.is_interleaved = false;
    rows_.passage = Passage::kPiecewise;
  }

  // For a row that one block's registers do not hold.
  void assign_long_rows() {
    const bool may_go_online = context_.options.numerics != Numerics::kStrict && lengths_.least > 0;
    FlatPart streamed = may_go_online ? go_online(flat_) : flat_;
    Sweeps sweeps = plan_sweeps(streamed, false);
    const std::vector<int> repeated = find_repeated_loads(sweeps);
    const bool may_keep = !repeated.empty() && !rows_.is_interleaved && context_.owns_launch;
    if (may_keep && hold_in_cluster()) return;

    flat_ = std::move(streamed);
    part_.sweeps = std::move(sweeps);
    if (rows_.is_interleaved) {
      cut_columns(preferred_width(flat_));
      rows_.lanes = power_of_two_for(lengths_.typical / kPreferredLaneElements, 1,
                                     kMaxLanes / 2 / least_rows_);
    } else {
      cut_rows();
    }
    choose_vectors_in_flight();
    if (context_.may_split) choose_split();
    if (may_keep && rows_.partials == 0) stash(repeated);
  }

  // Enough loads to cover their latency, in the registers that a band's totals leave.
  void choose_vectors_in_flight() {
    constexpr int kWords = 48;
    int words = kWords;
    for (const Instruction& x : flat_.body) {
      if (x.kind == kReduce) words -= 2 * band_width_ * state_words(x);
    }
    const int vectors = words / (part_.vectors.width * std::max(part_.sweeps.words, 1));
    rows_.held = vectors >= 4 ? 4 : vectors >= 2 ? 2 : 1;
    part_.needs_registers = words <= 0;
  }

  std::vector<int> find_repeated_loads(const Sweeps& sweeps) const {
    std::vector<int> repeated;
    for (int k = 0; k < std::ssize(flat_.body); ++k) {
      const auto makes_it = [&](const Sweep& sweep) {
        return std::ranges::binary_search(sweep.along, k);
      };
      if (flat_.is_full_size[k] && std::ranges::count_if(sweeps.list, makes_it) > 1)
        repeated.push_back(k);
    }
    return repeated;
  }

  bool hold_in_cluster() {
    const int most = target_.max_cluster_blocks();
    for (int blocks = 2; blocks <= most; blocks *= 2) {
      if (try_to_hold(kMaxLanes, blocks, kPreferredLaneElements * (blocks == most ? 2 : 1)))
        return true;
    }
    return false;
  }

  // Each lane reads back only what it wrote, so no barrier is needed.
  void stash(std::span<const int> loads) {
    constexpr int kBytesForTotals = 4 << 10;
    if (threads_for(rows_.lanes) != rows_.lanes) return;
    for (const int load : loads) {
      Placement& placement = part_.vectors.placements[load];
      const int64_t row_bytes = saturating_mul(lengths_.most, bytes_of(flat_.body[load].dtype));
      const int64_t end =
          part_.dynamic_shared_bytes + divide_up(row_bytes, kVectorBytes) * kVectorBytes;
      if (placement.kind == Placement::kContiguous &&
          end <= target_.shared_bytes_per_block() - kBytesForTotals) {
        placement.stash = std::exchange(part_.dynamic_shared_bytes, static_cast<int>(end));
      }
    }
  }

  // Splits rows that are too few to fill the GPU into enough pieces to fill it twice.
  void choose_split() {
    const int threads = threads_for(rows_.lanes);
    const int rows_per_block = threads / rows_.lanes;
    const int64_t blocks = std::max<int64_t>(divide_up(estimate(bands()), rows_per_block), 1);
    int element_bytes = 0;
    for (size_t k = 0; k < flat_.body.size(); ++k) {
      if (flat_.is_full_size[k]) element_bytes += bytes_of(flat_.body[k].dtype);
    }
    const int64_t bytes =
        saturating_mul(lengths_.typical, std::max(element_bytes, 1) * band_width_ * rows_per_block);
    // A block on its own gets about a sixteenth of the bandwidth, at the very most.
    const int least_bytes = target_.launch_bytes / 16;
    if (blocks >= 2 * target_.multiprocessors || bytes < least_bytes) return;
    const int enough_threads = 2 * target_.multiprocessors * target_.threads_per_multiprocessor;
    int64_t pieces =
        std::min(divide_up(enough_threads, blocks * threads), bytes / (least_bytes / 8));
    // In a later sweep every piece reads the totals of all, which must stay little beside the row.
    if (part_.sweeps.list.size() > 2 || !part_.sweeps.list.back().along.empty()) {
      pieces = std::min(pieces, static_cast<int64_t>(std::sqrt(lengths_.typical) / 8));
    }
    if (pieces > 1) rows_.blocks_per_row = rows_.partials = static_cast<int>(pieces);
  }

  std::vector<ScheduledPart> split_into_launches() {
    for (size_t k = 0; k < flat_.body.size(); ++k) {
      const Instruction& x = flat_.body[k];
      if (x.kind != kReduce) continue;
      part_.vectors.body[k].buffer =
          context_.add_scratch(x.dtype, flat_.row_count * rows_.partials * state_words(x));
    }
    std::vector<ScheduledPart> launches;
    for (const Sweep& sweep : std::exchange(part_.sweeps.list, {})) {
      part_.sweeps.list.push_back(sweep);
      if (sweep.along.empty()) rows_.blocks_per_row = 1;
      launches.push_back(finished(part_, rows_));
      Sweep& done = part_.sweeps.list.back();
      std::erase_if(done.before, [&](int k) { return flat_.body[k].kind == kStore; });
      std::erase_if(done.along, [&](int k) { return flat_.body[k].kind != kReduce; });
    }
    return launches;
  }

  FlatPart flat_;
  RowLengths lengths_;
  PartContext& context_;
  const Target& target_;
  int band_width_ = 1;  // The rows that a vector spans.
  int least_rows_ = 1;  // A block.
  RowSchedule rows_;
  ScheduledPart part_;
};

}  // namespace

std::vector<ScheduledPart> schedule_rows(const FlatPart& flat, const RowLengths& lengths,
                                         PartContext& context) {
  return RowScheduler(flat, lengths, context).run();
}

}  // namespace kfuse
