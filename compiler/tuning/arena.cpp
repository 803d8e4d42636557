#include "compiler/tuning/arena.h"

#include <algorithm>

#include "compiler/ir/saturating.h"

namespace kfuse {
namespace {

constexpr int64_t kArenaAlignment = 256;

int64_t aligned_up(int64_t bytes) {
  return saturating_add(bytes, floor_remainder(-bytes, kArenaAlignment));
}

std::optional<Expr> at_hints(const Expr& index);

std::optional<Expr> at_hints(const Atom& atom) {
  using enum Atom::Kind;
  if (atom.kind == kSymbol) return likely_index(Expr::atom(atom), {});
  const std::optional<Expr> left = at_hints(atom.left);
  const std::optional<Expr> right = at_hints(atom.right);
  if (!left || !right) return std::nullopt;
  if (atom.kind == kMin) return min(*left, *right);
  if (atom.kind == kMax) return max(*left, *right);
  if ((atom.kind == kVariable ? left : right)->range().min < 1) return std::nullopt;
  if (atom.kind == kVariable) return Expr::variable(atom.id, *left);
  return atom.kind == kFloorDiv ? floor_div(*left, *right) : mod(*left, *right);
}

// The index with a constant for each symbol. None if an extent or a divisor is then not positive.
std::optional<Expr> at_hints(const Expr& index) {
  Expr sum = index.constant_term();
  for (const Term& term : index.terms()) {
    Expr product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const std::optional<Expr> value = at_hints(*factor);
      if (!value) return std::nullopt;
      product *= *value;
    }
    sum += product;
  }
  return sum;
}

// The offsets in the arena of all the bytes that the kernel could touch, if no guard held it back.
std::optional<Range> reach_of(const KernelForms& kernel, const Arena& arena) {
  Range reach{0, arena.bytes - 1};
  const auto is_empty = [](const Expr& extent) { return likely_index(extent, {}) < 1; };
  for (const auto& [form, twins] : kernel.families) {
    if (std::ranges::any_of(form.part().loops.extents, is_empty)) return std::nullopt;
    for (const Instruction& x : form.part().body) {
      const std::optional<Expr> index = at_hints(x.index);
      if (!index) return std::nullopt;
      if (!x.accesses_memory()) continue;
      const int size = bytes_of(form.buffers()[x.buffer].dtype);
      const auto take_in = [&](int buffer) {
        const Range first_bytes = (*index * size + arena.slots[buffer].offset).range();
        reach = {std::min(reach.min, first_bytes.min),
                 std::max(reach.max, first_bytes.max + size - 1)};
      };
      take_in(x.buffer);
      for (const std::map<int, int>& twin : twins) take_in(twin.at(x.buffer));
    }
  }
  return reach;
}

}  // namespace

void Arena::add(int64_t size) {
  slots.push_back({aligned_up(bytes), std::max<int64_t>(size, 0)});
  bytes = saturating_add(slots.back().offset, slots.back().bytes);
}

std::optional<Arena> arena_for(const KernelForms& kernel) {
  Arena arena;
  for (const KernelBuffer& buffer : kernel.families[0].form.buffers()) {
    arena.add(likely_index(buffer.elements * bytes_of(buffer.dtype), {}));
  }
  const std::optional<Range> reach = reach_of(kernel, arena);
  if (!reach) return std::nullopt;
  const int64_t margin = aligned_up(-reach->min);
  arena.bytes = saturating_add(margin, reach->max + 1);
  if (arena.bytes > kMaxArenaBytes) return std::nullopt;
  for (Arena::Slot& slot : arena.slots) slot.offset += margin;
  return arena;
}

}  // namespace kfuse
