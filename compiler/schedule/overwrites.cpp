#include "compiler/schedule/overwrites.h"

#include <algorithm>

namespace kfuse {
namespace {

// An access, and when a thread makes it.
struct Access {
  int sweep;
  int instruction;
  // No other thread makes it for the same element.
  bool is_threads_own;
};

using AccessesByBuffer = std::map<int, std::vector<Access>>;

AccessesByBuffer accesses_of(const ScheduledPart& part) {
  // All the lanes of a row make its loads, and one its stores, unless there is but one thread.
  const bool has_one_thread = std::holds_alternative<PointwiseSchedule>(part.schedule) &&
                              part.vectors.count == 1 && part.vectors.width == 1 && !part.rest;
  AccessesByBuffer accesses;
  const auto add = [&](std::span<const int> instructions, int sweep, bool is_threads_own) {
    for (const int k : instructions) {
      const Instruction& x = part.vectors.body[k];
      if (x.accesses_memory()) accesses[x.buffer].push_back({sweep, k, is_threads_own});
    }
  };
  for (int sweep = 0; sweep < std::ssize(part.sweeps.list); ++sweep) {
    add(part.sweeps.list[sweep].before, sweep, has_one_thread);
    add(part.sweeps.list[sweep].along, sweep, true);
  }
  add(part.sweeps.after_rows, 0, false);
  return accesses;
}

bool touch_the_same_elements(const VectorCode& code, int load, int store) {
  return code.body[load].index == code.body[store].index && !code.placements[load].is_from_tile &&
         (code.width == 1 || code.placements[load].kind == code.placements[store].kind);
}

bool precedes_in_place(const ScheduledPart& part, const Access& load, const Access& store) {
  return load.is_threads_own && load.sweep <= store.sweep && load.instruction < store.instruction &&
         touch_the_same_elements(part.vectors, load.instruction, store.instruction) &&
         (!part.rest || touch_the_same_elements(*part.rest, load.instruction, store.instruction));
}

bool is_safe(const ScheduledPart& part, std::span<const Access> loads,
             std::span<const Access> stores) {
  const std::vector<Instruction>& body = part.vectors.body;
  // One under a guard runs in only some of the iterations that have its index.
  const auto is_plain_store = [&](const Access& access) {
    const Instruction& x = body[access.instruction];
    return access.is_threads_own && x.kind == Instruction::Kind::kStore && !x.is_scatter() &&
           x.guard.empty() && x.dtype == body[loads[0].instruction].dtype;
  };
  return body[loads[0].instruction].kind == Instruction::Kind::kLoad &&
         std::ranges::all_of(stores, is_plain_store) &&
         std::ranges::all_of(loads, [&](const Access& load) {
           return std::ranges::any_of(
               stores, [&](const Access& store) { return precedes_in_place(part, load, store); });
         });
}

}  // namespace

std::vector<Overwrite> find_safe_overwrites(const ScheduledKernel& kernel) {
  std::vector<Overwrite> pairs;
  std::vector<int> parts_using(kernel.buffers.size());
  for (const ScheduledPart& part : kernel.parts) {
    const AccessesByBuffer accesses = accesses_of(part);
    for (const auto& [read, loads] : accesses) {
      ++parts_using[read];
      for (const std::map<int, int>& twin : part.twins) ++parts_using[twin.at(read)];
      for (const auto& [written, stores] : accesses) {
        if (!is_safe(part, loads, stores)) continue;
        pairs.push_back({written, read});
        for (const std::map<int, int>& twin : part.twins)
          pairs.push_back({twin.at(written), twin.at(read)});
      }
    }
  }
  std::erase_if(pairs, [&](const Overwrite& pair) { return parts_using[pair.read] > 1; });
  std::ranges::sort(pairs);
  return pairs;
}

}  // namespace kfuse
