// Maps a kernel's loops to blocks, threads, vectors and registers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/numerics.h"
#include "compiler/schedule/sweeps.h"
#include "compiler/schedule/target.h"
#include "compiler/schedule/vectorize.h"

namespace kfuse {

// One vector a thread. The elements left over after the last whole vector get a thread each.
struct PointwiseSchedule {};

// A block takes a square of rows and of positions in them. The loads that are contiguous from row
// to row go through a tile in shared memory, so that they and the stores are both coalesced.
struct TileSchedule {
  Expr row_count;
  Expr row_length;
  int side;
  VectorCode crossing;  // For those loads.
};

// A lane of a streamed row adds up so many vectors apart, before it adds them to its total.
inline constexpr int kRunVectors = 32;

// A team of threads shares each row. Lane i takes vectors i, i + lanes, i + 2 * lanes, ...
struct RowSchedule {
  enum class Passage : uint8_t {
    kResident,  // The row stays in registers, `held` vectors a lane.
    // Each sweep loads it again, `held` vectors a lane at a time, from shared memory if it is
    // stashed there.
    kStreamed,
    kPiecewise,  // For scans: one vector a lane goes through all the sweeps, and then the next.
  };

  Expr row_count;  // For columnwise vectors, of bands.
  int lanes = 1;   // In one block.
  int rows_per_block = 1;
  // Neighbouring threads take neighbouring rows, not neighbouring vectors, as suits columns.
  bool is_interleaved = false;
  Passage passage = Passage::kStreamed;
  int held = 1;
  // Set if the rows are peeled: see PeeledRows.
  std::optional<Expr> head;

  // A team may have lanes in several blocks. Those of a resident row are a cluster.
  int blocks_per_row = 1;
  // Otherwise the row is *split*, and each sweep is a launch of its own. Each block leaves its
  // total in the reduction's `buffer`, and later launches combine these so many partial totals.
  int partials = 0;
  // If not 0, there are only so many teams, and each takes one row after another.
  int persistent_teams = 0;

  bool is_cluster() const { return blocks_per_row > 1 && partials == 0; }
};

struct ScheduledPart {
  std::variant<PointwiseSchedule, TileSchedule, RowSchedule> schedule;
  VectorCode vectors;
  std::optional<VectorCode> rest;  // The elements that are in no whole vector.
  // Of a split row: up to this launch's sweep. Only the reductions are left of the earlier ones.
  Sweeps sweeps;
  int threads = 0;
  Expr blocks;
  int dynamic_shared_bytes = 0;
  // Its inner loop needs so many registers that ptxas must not trade any for more blocks.
  bool needs_registers = false;
  // The parts that run the same code, each in as many further blocks. For each buffer of this part,
  // a twin gives the position of its own.
  std::vector<std::map<int, int>> twins;

  Expr blocks_with_twins() const { return blocks * (1 + std::ssize(twins)); }
};

struct ScheduledKernel {
  // Each takes the next so many blocks. All have the same number of threads.
  std::vector<ScheduledPart> parts;
  // The parameters: the buffers that are not overwritten, then the symbols that the code uses, then
  // the status word if it has subscripts to check.
  std::vector<KernelBuffer> buffers;
  std::vector<Expr> symbols;
  bool checks_subscripts = false;
  bool has_64_bit_indices = false;
  // It is right only where this size is at least 0.
  Expr guard;

  int threads() const { return parts.front().threads; }
  // Only a kernel of one part has these.
  int dynamic_shared_bytes() const { return parts.front().dynamic_shared_bytes; }
  int cluster_blocks() const;
  Expr blocks() const;
};

struct ScheduleOptions {
  Target target;
  Numerics numerics = Numerics::kDefault;
  NodeId first_scratch = 0;  // The name of the first scratch buffer. The others follow it.
};

struct Schedule {
  // In order. Each has one variant, unless the length of its rows is symbolic. The variants use the
  // same buffers, and the last one's guard always holds.
  std::vector<std::vector<ScheduledKernel>> launches;
  // The buffers through which the launches pass partial totals.
  std::vector<Type> scratch;
};

// Every kernel within the limits of limits.h has a schedule.
Schedule schedule_kernel(const Kernel& kernel, const ScheduleOptions& options);

// Whether a kernel of one part would lose nothing of its schedule as one part of many.
bool can_share_launch(const Kernel& kernel, const Target& target);

// One line a part, in words.
std::string to_string(const ScheduledKernel& kernel);

}  // namespace kfuse
