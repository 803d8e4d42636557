// Lays out the workspace by lifetimes.
#include <algorithm>
#include <map>

#include "compiler/program/program.h"
#include "support/overloaded.h"

namespace kfuse {
namespace {

// Whole cache lines, and as much as any library asks of its operands.
constexpr int kSlotAlignment = 256;

std::vector<NodeId> buffers_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Launch& launch) {
            const ScheduledKernel& kernel = launch.variants.front();
            std::vector<NodeId> nodes;
            nodes.reserve(kernel.buffers.size());
            for (const KernelBuffer& buffer : kernel.buffers) nodes.push_back(buffer.node);
            return nodes;
          },
          [](const Memset& fill) { return std::vector{fill.destination}; },
          [](const Memcpy& copy) { return std::vector{copy.destination, copy.source}; },
          [](const ExternalStep& external) {
            std::vector<NodeId> nodes = external.results;
            for (const Window& window : external.operands) nodes.push_back(window.buffer);
            return nodes;
          },
      },
      step.action);
}

// Hands out slots of the workspace. A free slot is taken again by the smallest fit if sizes are
// constant, and else by a buffer of the very same size.
class SlotAllocator {
 public:
  struct Slot {
    Expr offset;
    Expr bytes;
  };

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

}  // namespace

bool is_frameworks_result(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.is<op::Result>() && !graph[node.operands[0]].as<op::External>()->call->builtin;
}

void plan_memory(Program& program, const Target& target) {
  const Graph& graph = program.graph;
  constexpr int kOutlivesThePlan = -1;
  std::vector<int> last_step(graph.size());
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (const NodeId node : buffers_of(program.steps[step])) last_step[node] = step;
  }
  for (const Output& output : graph.outputs) last_step[output.node] = kOutlivesThePlan;

  SlotAllocator allocator;
  program.scratch_bytes = cublas_scratch_bytes(graph, target);
  allocator.take(program.scratch_bytes);
  absl::flat_hash_map<NodeId, SlotAllocator::Slot> live;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    const std::vector<NodeId> buffers = buffers_of(program.steps[step]);
    for (const NodeId node : buffers) {
      const bool has_a_place = graph[node].is<op::Input, op::Constant>() ||
                               is_frameworks_result(graph, node) || live.contains(node);
      if (has_a_place || last_step[node] == kOutlivesThePlan) continue;
      const Type& type = graph[node].type;
      live[node] = allocator.take(footprint(type.shape, layout_of(graph[node]).strides) *
                                  bytes_of(type.dtype));
      program.workspace_offsets[node] = live[node].offset;
    }
    for (const NodeId node : buffers) {
      if (last_step[node] != step) continue;
      last_step[node] = kOutlivesThePlan;  // A step may name a buffer twice.
      if (is_frameworks_result(graph, node)) program.steps[step].releases.push_back(node);
      if (const auto slot = live.extract(node)) allocator.give_back(slot.mapped());
    }
  }
  program.workspace_bytes = allocator.end();
}

}  // namespace kfuse
