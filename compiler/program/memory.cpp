// Finds when each buffer is needed, and lays out the workspace by that.
#include <algorithm>
#include <map>

#include "compiler/ir/saturating.h"
#include "compiler/program/program.h"

namespace kfuse {
namespace {

// Whole cache lines, and as much as any library asks of its operands.
constexpr int kSlotAlignment = 256;

// Hands out slots of the workspace. A free slot is taken again by the smallest fit if sizes are
// constant, and else by a buffer of the very same size.
class SlotAllocator {
 public:
  struct Slot {
    Expr offset;
    Expr bytes;
  };

  explicit SlotAllocator(Expr start) : end_(std::move(start)) {}

  Slot take(const Expr& needed) {
    const Expr bytes = ceil_div(needed, kSlotAlignment) * kSlotAlignment;
    if (const std::optional<int64_t> size = bytes.constant()) {
      const auto fit = free_constant_.lower_bound(*size);
      if (fit != free_constant_.end()) return free_constant_.extract(fit).mapped();
    } else if (std::vector<Slot>& same = free_symbolic_[bytes]; !same.empty()) {
      Slot slot = same.back();
      same.pop_back();
      return slot;
    }
    return {std::exchange(end_, end_ + bytes), bytes};
  }

  void give_back(const Slot& slot) {
    if (const std::optional<int64_t> size = slot.bytes.constant()) {
      free_constant_.emplace(*size, slot);
    } else {
      free_symbolic_[slot.bytes].push_back(slot);
    }
  }

  const Expr& end() const { return end_; }

 private:
  Expr end_;
  std::multimap<int64_t, Slot> free_constant_;
  absl::flat_hash_map<Expr, std::vector<Slot>> free_symbolic_;
};

// What NVIDIA recommends for cublasSetWorkspace, and room to align it.
int64_t cublas_scratch_bytes(const Graph& graph, const Target& target) {
  const bool is_called = std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.is<op::External>() && node.as<op::External>()->call->as<MatrixProduct>();
  });
  return is_called ? ((target.arch >= 90 ? 32 : 4) << 20) + kSlotAlignment : 0;
}

// The homes that each step is the first to use, and the last. An output has no last step.
struct Lifetimes {
  std::vector<std::vector<BufferId>> beginning;
  std::vector<std::vector<BufferId>> ending;
  std::vector<bool> is_output;
};

Lifetimes find_lifetimes(const Program& program) {
  const Graph& graph = program.graph;
  const size_t count = program.steps.size();
  Lifetimes lives{std::vector<std::vector<BufferId>>(count),
                  std::vector<std::vector<BufferId>>(count),
                  std::vector<bool>(program.buffer_count())};
  for (const Output& output : graph.outputs) {
    lives.is_output[program.home_of(buffer_of(graph, output.node))] = true;
  }
  std::vector<bool> has_begun(program.buffer_count());
  std::vector<bool> has_ended = lives.is_output;
  const auto note_new = [&](size_t step, std::vector<bool>& is_seen, std::vector<BufferId>& list) {
    for (const BufferId buffer : buffers_of(program.steps[step])) {
      const BufferId home = program.home_of(buffer);
      if (!is_seen[home] && program.provider_of(home) != Provider::kConstant) list.push_back(home);
      is_seen[home] = true;
    }
  };
  for (size_t step = 0; step < count; ++step) {
    note_new(step, has_begun, lives.beginning[step]);
    note_new(count - 1 - step, has_ended, lives.ending[count - 1 - step]);
  }
  return lives;
}

// Gives slots from `start` on to the homes that are wanted, and returns where they end.
Expr lay_out(Program& program, const Lifetimes& lives, const Expr& start,
             absl::FunctionRef<bool(BufferId)> is_wanted) {
  SlotAllocator allocator(start);
  absl::flat_hash_map<BufferId, SlotAllocator::Slot> live;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (const BufferId home : lives.beginning[step]) {
      if (!is_wanted(home)) continue;
      live[home] = allocator.take(program.bytes_in(home));
      program.workspace_offsets[home] = live[home].offset;
    }
    for (const BufferId home : lives.ending[step]) {
      if (const auto slot = live.extract(home)) allocator.give_back(slot.mapped());
    }
  }
  return allocator.end();
}

Peak find_peak(const Program& program, const Lifetimes& lives) {
  const auto is_input = [&](BufferId id) { return program.provider_of(id) == Provider::kCaller; };
  const auto bytes_in = [&](BufferId id) {
    const bool stays_callers = is_input(id) && !program.graph[id].as<op::Input>()->is_donated;
    return stays_callers ? 0 : estimate(program.bytes_in(id));
  };
  // Each donated input that is used is there from the start, so it adds the same to every step
  // until it ends.
  int64_t held = 0;
  int64_t most = INT64_MIN;
  Peak peak;
  for (int step = 0; step < std::ssize(lives.beginning); ++step) {
    for (const BufferId id : lives.beginning[step]) {
      if (!is_input(id)) held = saturating_add(held, bytes_in(id));
    }
    if (held > most) std::tie(most, peak.step) = std::pair(held, step);
    for (const BufferId id : lives.ending[step]) held = saturating_add(held, -bytes_in(id));
  }
  std::vector<bool> is_live(program.buffer_count());
  for (int step = 0; step < std::ssize(lives.beginning); ++step) {
    for (const BufferId id : lives.beginning[step]) is_live[id] = step <= peak.step || is_input(id);
    for (const BufferId id : lives.ending[step]) is_live[id] = is_live[id] && step >= peak.step;
  }
  for (BufferId id = 0; id < program.buffer_count(); ++id) {
    if (is_live[id] && bytes_in(id) > 0) peak.buffers.push_back(id);
  }
  return peak;
}

}  // namespace

void plan_memory(Program& program, const Target& target) {
  const Lifetimes lives = find_lifetimes(program);
  const auto is_ours = [&](BufferId id) { return program.provider_of(id) == Provider::kProgram; };
  const auto lasts = [&](BufferId id) {
    return is_ours(id) && !lives.is_output[id] &&
           estimate(program.bytes_in(id)) < target.large_buffer_bytes;
  };
  const auto is_acquired = [&](BufferId id) { return is_ours(id) && !lasts(id); };

  program.cublas_bytes = cublas_scratch_bytes(program.graph, target);
  program.lasting_workspace_bytes = lay_out(program, lives, program.cublas_bytes, lasts);
  program.workspace_bytes =
      lay_out(program, lives, program.lasting_workspace_bytes,
              [&](BufferId id) { return is_acquired(id) && !lives.is_output[id]; });
  for (size_t k = 0; k < program.steps.size(); ++k) {
    Step& step = program.steps[k];
    std::ranges::copy_if(lives.beginning[k], std::back_inserter(step.acquires), is_acquired);
    for (const BufferId id : lives.ending[k]) {
      if (lasts(id)) continue;
      (program.provider_of(id) == Provider::kFramework ? step.releases : step.frees).push_back(id);
    }
  }
  program.peak = find_peak(program, lives);
}

}  // namespace kfuse
