#include "compiler/schedule/overwrites.h"

#include <algorithm>
#include <map>

namespace kfuse {
namespace {

// An access, and when a thread makes it.
struct TimedAccess {
  int sweep;
  int instruction;
  // No other thread makes it for the same element.
  bool is_threads_own;
};

using AccessesByBuffer = std::map<int, absl::InlinedVector<TimedAccess, 2>>;

bool touch_the_same_elements(const VectorCode& code, int load, int store) {
  return code.body[load].index == code.body[store].index && !code.placements[load].shifted_within &&
         (code.width == 1 || code.placements[load].kind == code.placements[store].kind);
}

bool precedes_in_place(const CutRows& rows, const TimedAccess& load, const TimedAccess& store) {
  return load.is_threads_own && load.sweep <= store.sweep && load.instruction < store.instruction &&
         touch_the_same_elements(rows.vectors, load.instruction, store.instruction) &&
         (!rows.rest || touch_the_same_elements(*rows.rest, load.instruction, store.instruction));
}

bool is_safe(const CutRows& rows, std::span<const TimedAccess> loads,
             std::span<const TimedAccess> stores) {
  const std::vector<Instruction>& body = rows.vectors.body;
  // One under a guard runs in only some of the iterations that have its index.
  const auto is_plain = [&](const TimedAccess& store) {
    const Instruction& x = body[store.instruction];
    return store.is_threads_own && !x.is_scatter() && x.guard.empty() &&
           x.dtype == body[loads[0].instruction].dtype;
  };
  return std::ranges::all_of(stores, is_plain) &&
         std::ranges::all_of(loads, [&](const TimedAccess& load) {
           return std::ranges::any_of(stores, [&](const TimedAccess& store) {
             return precedes_in_place(rows, load, store);
           });
         });
}

}  // namespace

std::vector<Overwrite> find_safe_overwrites(const CutRows& rows, std::span<const Sweep> sweeps,
                                            const Sharing& sharing) {
  AccessesByBuffer loads;
  AccessesByBuffer stores;
  const auto add = [&](std::span<const int> instructions, int sweep, bool is_threads_own) {
    for (const int k : instructions) {
      const Instruction& x = rows.vectors.body[k];
      if (!x.accesses_memory()) continue;
      (x.kind == Instruction::Kind::kLoad ? loads : stores)[x.buffer].push_back(
          {sweep, k, is_threads_own && std::ranges::count(sharing.shared_accesses, k) == 0});
    }
  };
  for (int sweep = 0; sweep < std::ssize(sweeps); ++sweep) {
    add(sweeps[sweep].before, sweep, sharing.has_one_thread);
    add(sweeps[sweep].along, sweep, true);
  }
  std::vector<Overwrite> pairs;
  for (const auto& [written, its_stores] : stores) {
    for (const auto& [read, its_loads] : loads) {
      if (is_safe(rows, its_loads, its_stores)) pairs.push_back({written, read});
    }
  }
  return pairs;
}

}  // namespace kfuse
