#include "compiler/schedule/schedule.h"

#include "compiler/schedule/limits.h"
#include "compiler/schedule/parameters.h"
#include "compiler/schedule/parts.h"

namespace kfuse {
namespace {

using Launches = std::vector<std::vector<ScheduledKernel>>;

// What each variant is for: rows that a warp holds, rows that a block holds, and the rest. A row
// that is read only once gains nothing from being held, and just needs enough lanes. Rows too few
// to fill the GPU get one more, for those long enough to split.
std::vector<RowLengths> divide_lengths(const FlatPart& flat, const Target& target) {
  struct Bound {
    int64_t most;
    int64_t typical_beyond;
  };
  RowLengths rest = all_lengths(flat);
  if (rest.least == rest.most) return {rest};
  std::vector<Bound> bounds = {{1024, 4096}};
  if (!flat.has(Instruction::Kind::kScan)) {
    if (std::ranges::count(plan_sweeps(flat, true).is_kept, true) > 0)
      bounds.push_back({8192, 32768});
    if (flat.row_count.range().max < target.multiprocessors) bounds.push_back({1 << 16, 1 << 24});
  }
  std::vector<RowLengths> variants;
  for (const auto& [most, typical_beyond] : bounds) {
    if (most < rest.least || most >= rest.most) continue;
    variants.push_back({rest.least, most, most});
    rest.least = most + 1;
    rest.typical =
        std::clamp(estimate(flat.row_length), std::min(typical_beyond, rest.most), rest.most);
  }
  variants.push_back(rest);
  return variants;
}

// Only the last variant may be split. When another runs, its later launches have no blocks, and its
// scratch buffers no bytes.
Launches schedule_variants(const FlatPart& flat, PartContext& context) {
  const std::vector<RowLengths> variants = divide_lengths(flat, context.options.target);
  Launches launches(1);
  for (const RowLengths& lengths : variants) {
    const bool is_last = &lengths == &variants.back();
    context.may_split = is_last;
    std::vector<ScheduledPart> parts = schedule_rows(flat, lengths, context);
    launches[0].push_back(
        {.parts = {std::move(parts[0])}, .guard = is_last ? 0 : lengths.most - flat.row_length});
    const Expr is_reached = min(1, max(0, flat.row_length + 1 - lengths.least));
    for (Type& scratch : context.scratch) scratch.shape[0] *= is_reached;
    for (ScheduledPart& later : std::span(parts).subspan(1)) {
      later.blocks *= is_reached;
      launches.push_back({{.parts = {std::move(later)}}});
    }
  }
  return launches;
}

Launches schedule_alone(const Part& part, PartContext& context) {
  if (part.body.back().is_scatter()) return {{{.parts = {schedule_scatter(part, context)}}}};
  if (part.loops.reduced == 0) return {{{.parts = {schedule_pointwise(part, context)}}}};
  const FlatPart flat = flatten(part);
  if (!flat.has(Instruction::Kind::kReduceRows)) return schedule_variants(flat, context);
  Launches launches;
  for (ScheduledPart& scheduled : schedule_crossed(flat, context)) {
    launches.push_back({{.parts = {std::move(scheduled)}}});
  }
  return launches;
}

struct Family {
  const Part* first;
  std::vector<std::map<int, int>> twins;
};

std::vector<Family> gather_twins(const Kernel& kernel) {
  std::vector<Family> families;
  absl::flat_hash_map<PartForm, size_t> positions;
  for (const Part& part : kernel.parts) {
    const auto [entry, is_new] = positions.emplace(PartForm(part, kernel.buffers), families.size());
    if (is_new) {
      families.push_back({&part});
      continue;
    }
    Family& family = families[entry->second];
    std::map<int, int>& own = family.twins.emplace_back();
    for (size_t k = 0; k < part.body.size(); ++k) {
      if (part.body[k].accesses_memory()) own[family.first->body[k].buffer] = part.body[k].buffer;
    }
  }
  return families;
}

// If a part needs larger blocks than the others, all are scheduled again for those.
Launches schedule_together(std::span<const Family> families, PartContext& context) {
  context.owns_launch = context.may_split = false;
  for (;;) {
    context.tile_bytes_left = kMaxStaticSharedBytes;
    for (const Family& family : families) {
      for (const Instruction& x : family.first->body) {
        if (x.kind != Instruction::Kind::kReduce && x.kind != Instruction::Kind::kScan) continue;
        context.tile_bytes_left -=
            kSharedBytesPerReduction * weight_of_reduction(x.primitive, x.dtype);
      }
    }
    ScheduledKernel kernel;
    for (const auto& [part, twins] : families) {
      if (part->loops.reduced == 0) {
        kernel.parts.push_back(schedule_pointwise(*part, context));
      } else {
        const FlatPart flat = flatten(*part);
        kernel.parts.push_back(std::move(schedule_rows(flat, all_lengths(flat), context)[0]));
      }
      kernel.parts.back().twins = twins;
    }
    const int most = std::ranges::max_element(kernel.parts, {}, &ScheduledPart::threads)->threads;
    if (std::exchange(context.threads, most) == most) return {{std::move(kernel)}};
  }
}

}  // namespace

int ScheduledKernel::cluster_blocks() const {
  const auto* rows = std::get_if<RowSchedule>(&parts.front().schedule);
  return rows != nullptr && rows->is_cluster() ? rows->blocks_per_row : 1;
}

Expr ScheduledKernel::blocks() const {
  Expr sum;
  for (const ScheduledPart& part : parts) sum += part.blocks_with_twins();
  return sum;
}

Schedule schedule_kernel(const Kernel& kernel, const ScheduleOptions& options) {
  PartContext context{options, kernel.buffers};
  Launches launches = kernel.parts.size() == 1 ? schedule_alone(kernel.parts[0], context)
                                               : schedule_together(gather_twins(kernel), context);
  for (std::vector<ScheduledKernel>& variants : launches)
    choose_parameters(variants, context.buffers);
  return {std::move(launches), std::move(context.scratch)};
}

bool can_share_launch(const Kernel& kernel, const Target& target) {
  const ScheduleOptions options{target};
  PartContext context{options, kernel.buffers};
  const Launches launches = schedule_alone(kernel.parts[0], context);
  const ScheduledKernel& first = launches[0][0];
  return launches.size() == 1 && launches[0].size() == 1 && first.cluster_blocks() == 1 &&
         first.dynamic_shared_bytes() == 0;
}

}  // namespace kfuse
