#include "compiler/schedule/flatten.h"

#include <algorithm>

#include "compiler/ir/saturating.h"
#include "compiler/schedule/loop_facts.h"

namespace kfuse {
namespace {

// Among equals a store leads, since a partly written sector costs more than a partly read one.
int find_leader(const Part& part, std::span<const uint64_t> dependences) {
  int leader = 0;
  std::pair<int64_t, bool> largest(-1, false);
  for (int k = 0; k < std::ssize(part.body); ++k) {
    const Instruction& access = part.body[k];
    if (!access.accesses_memory()) continue;
    // Where a scatter goes next depends on data, so it says nothing of the order of the loops.
    int64_t bytes = access.is_scatter() ? 0 : bytes_of(access.dtype);
    for (int loop = 0; loop < std::ssize(part.loops.extents); ++loop) {
      if (has_variable(dependences[k], loop)) {
        bytes = saturating_mul(bytes, estimate(part.loops.extents[loop]));
      }
    }
    if (const std::pair size(bytes, access.kind == Instruction::Kind::kStore); size > largest) {
      largest = size;
      leader = k;
    }
  }
  return leader;
}

bool is_strided(const Loops& loops, std::span<const int> order) {
  // A pooling window lies in several such short runs, between which lie those of its neighbours.
  constexpr int kShortRun = 7;
  if (loops.reduced == 0 || order.size() < 2) return false;
  if (!loops.is_reduced(order.back())) return true;
  const Expr& run = loops.extents[order.back()];
  return run.range().max <= kShortRun && run != loops.row_length() &&
         !loops.is_reduced(order[order.size() - 2]);
}

bool varies_along_row(const Instruction& instruction, const FlatPart& flat) {
  using enum Instruction::Kind;
  return instruction.kind == kReduce || instruction.kind == kScan ||
         instruction.kind == kReduceRows || instruction.is_scatter() ||
         has_variable(instruction.variables(), kVectorVariable) ||
         std::ranges::any_of(instruction.operands, [&](int operand) {
           return flat.varies[operand] && flat.body[operand].kind != kReduce;
         });
}

// The loops `along` make up a row. Each set is nested in its order, outermost first.
void flatten_loops(const Part& part, std::span<const uint64_t> dependences, uint64_t along,
                   const Axes& row_order, const Axes& along_order, FlatPart& flat) {
  Coordinates variables(part.loops.extents.size());
  for (const int variable : {kRowVariable, kVectorVariable}) {
    const bool is_along = variable == kVectorVariable;
    Axes members;
    Shape extents;
    for (const int loop : is_along ? along_order : row_order) {
      if (has_variable(along, loop) != is_along) continue;
      members.push_back(loop);
      extents.push_back(part.loops.extents[loop]);
    }
    (is_along ? flat.row_length : flat.row_count) = volume(extents);
    const Coordinates at = unflatten(Expr::variable(variable, volume(extents)), extents);
    for (size_t k = 0; k < members.size(); ++k) variables[members[k]] = at[k];
  }
  Substitution flattened(std::move(variables));
  for (size_t k = 0; k < part.body.size(); ++k) {
    flat.body.push_back(flattened(part.body[k]));
    flat.varies.push_back(varies_along_row(flat.body[k], flat));
    flat.is_full_size.push_back(part.body[k].accesses_memory() &&
                                dependences[k] == all_loops_of(part));
  }
}

// What stays the same along a row runs once before it, even if the row is empty. A load or a
// subscript that only the row's elements need may then be out of range, so it is skipped.
void guard_against_empty_rows(FlatPart& flat) {
  using enum Instruction::Kind;
  const Expr has_elements = flat.row_length - 1;
  if (provably_nonnegative(has_elements)) return;
  std::vector<bool> is_always_needed(flat.body.size());
  for (size_t k = flat.body.size(); k-- > 0;) {
    Instruction& x = flat.body[k];
    if (flat.varies[k] || std::ranges::count(x.guard, has_elements) > 0) continue;
    if (x.kind == kStore || is_always_needed[k]) {
      for (const int operand : x.operands) is_always_needed[operand] = true;
    } else if (x.kind == kLoad || x.kind == kSubscript) {
      x.guard.push_back(has_elements);
    }
  }
}

}  // namespace

bool FlatPart::has(Instruction::Kind kind) const {
  return std::ranges::count(body, kind, &Instruction::kind) > 0;
}

FlatPart flatten(const Part& part) {
  const Loops& loops = part.loops;
  const std::vector<uint64_t> dependences = find_dependences(part);
  FlatPart flat{.leader = find_leader(part, dependences)};
  const Axes order =
      order_by_stride(typical_strides(part.body[flat.leader].index, loops.extents.size()));
  flat.is_strided = is_strided(loops, order);
  // The updates that meet in an element take effect in row-major order, wherever they lie.
  Axes along_order = order;
  if (loops.reduced != 0 && part.body.back().is_scatter()) std::ranges::sort(along_order);
  flatten_loops(part, dependences, loops.reduced != 0 ? loops.reduced : all_loops_of(part), order,
                along_order, flat);
  if (loops.reduced != 0) guard_against_empty_rows(flat);
  return flat;
}

std::optional<FlatPart> flatten_transposing(const Part& part) {
  using enum Instruction::Kind;
  const Shape& extents = part.loops.extents;
  if (extents.size() < 2) return std::nullopt;
  const auto store = std::ranges::max_element(part.body, {}, [](const Instruction& x) {
    return x.kind == kStore && x.guard.empty() ? bytes_of(x.dtype) : 0;
  });
  if (store->kind != kStore) return std::nullopt;
  const Strides written = typical_strides(store->index, extents.size());
  const auto inner = static_cast<int>(std::ranges::find(written, 1) - written.begin());
  if (inner == std::ssize(written)) return std::nullopt;

  FlatPart result{.leader = static_cast<int>(store - part.body.begin())};
  Strides read;
  uint64_t across = 0;
  for (int k = 0; k < std::ssize(part.body); ++k) {
    const Instruction& load = part.body[k];
    if (load.kind != kLoad || !load.operands.empty() || !load.guard.empty()) continue;
    Strides strides = typical_strides(load.index, extents.size());
    const uint64_t run = contiguous_loops(strides, extents, uint64_t{1} << inner);
    if (strides[inner] == 0 || strides[inner] == 1 || run == 0) continue;
    if (across == 0) std::tie(across, read) = std::pair(run, std::move(strides));
    if (run == across) result.crossing.push_back(k);
  }
  if (across == 0) return std::nullopt;
  flatten_loops(part, find_dependences(part), contiguous_loops(written, extents, across),
                order_by_stride(read), order_by_stride(written), result);
  return result;
}

}  // namespace kfuse
