// Puts a schedule into words.
#include <fmt/format.h>

#include "compiler/schedule/schedule.h"

namespace kfuse {
namespace {

std::string_view name_of(RowSchedule::Passage passage) {
  switch (passage) {
    case RowSchedule::Passage::kResident: return "in registers";
    case RowSchedule::Passage::kStreamed: return "streamed";
    case RowSchedule::Passage::kPiecewise: return "scanned";
  }
  return {};
}

std::string name_of(const PointwiseSchedule&, const ScheduledPart&) { return "pointwise"; }

std::string name_of(const TileSchedule& tiles, const ScheduledPart&) {
  return fmt::format("tiles of {0} by {0}", tiles.side);
}

std::string name_of(const RowSchedule& rows, const ScheduledPart& part) {
  std::string text =
      fmt::format("{} {}", rows.is_interleaved ? "columns" : "rows",
                  part.dynamic_shared_bytes > 0 ? "in shared memory" : name_of(rows.passage));
  if (rows.head) text += ", peeled";
  if (rows.is_cluster()) text += fmt::format(", clusters of {}", rows.blocks_per_row);
  if (rows.partials > 0) text += fmt::format(", split in {}", rows.partials);
  if (rows.persistent_teams > 0) text += ", with totals over the rows";
  return text + fmt::format(", teams of {}", rows.lanes);
}

std::string name_of(const ScheduledPart& part) {
  if (part.vectors.body.back().is_scatter()) {
    if (!part.vectors.body.back().combines()) return "scatter by stores";
    return part.vectors.placements.back().is_atomic ? "scatter by atomics" : "scatter in order";
  }
  return std::visit([&](const auto& schedule) { return name_of(schedule, part); }, part.schedule);
}

}  // namespace

std::string to_string(const ScheduledKernel& kernel) {
  std::string text;
  if (kernel.guard != 0) text = fmt::format("if {} >= 0:\n", to_string(kernel.guard));
  for (const ScheduledPart& part : kernel.parts) {
    text += fmt::format("{}, vectors of {}, {} threads a block, blocks: {}{}\n", name_of(part),
                        part.vectors.width, part.threads, to_string(part.blocks),
                        part.twins.empty() ? "" : fmt::format(", {} times", part.twins.size() + 1));
  }
  return text;
}

}  // namespace kfuse
