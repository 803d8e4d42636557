// Lets a kernel's results take the places of its operands.
#include <algorithm>

#include "compiler/program/program.h"
#include "compiler/schedule/overwrites.h"

namespace kfuse {
namespace {

std::vector<Overwrite> safe_in_all_variants(const Launch& launch) {
  std::vector<Overwrite> safe = find_safe_overwrites(launch.variants.front());
  for (const ScheduledKernel& variant : std::span(launch.variants).subspan(1)) {
    std::vector<Overwrite> both;
    std::ranges::set_intersection(safe, find_safe_overwrites(variant), std::back_inserter(both));
    safe = std::move(both);
  }
  return safe;
}

class InPlaceWriter {
 public:
  InPlaceWriter(Program& program, const Target& target)
      : program_(program),
        graph_(program.graph),
        target_(target),
        heirs_(find_heirs(graph_)),
        uses_(graph_.size()),
        is_output_(graph_.size()) {
    for (int step = 0; step < std::ssize(program.steps); ++step) {
      for (const NodeId id : buffers_of(program.steps[step])) {
        uses_[id] = {std::min(uses_[id].first, step), step};
      }
    }
    for (const Output& output : graph_.outputs) is_output_[buffer_of(graph_, output.node)] = true;
  }

  void run() && {
    for (int step = 0; step < std::ssize(program_.steps); ++step) {
      if (auto* launch = std::get_if<Launch>(&program_.steps[step].action)) visit(*launch, step);
    }
    move_into_outputs();
  }

 private:
  // Steps, for a buffer that has any.
  struct Uses {
    int first = INT32_MAX;
    int last = -1;
  };

  void visit(Launch& launch, int step) {
    const std::vector<KernelBuffer>& buffers = launch.variants.front().buffers;
    std::optional<std::vector<Overwrite>> safe;
    for (int written = 0; written < std::ssize(buffers); ++written) {
      const NodeId id = buffers[written].node;
      if (!buffers[written].is_written || uses_[id].first != step || graph_[id].is<op::Input>())
        continue;
      const auto heir = heirs_.find(id);
      if (heir != heirs_.end() && uses_[heir->second].last < step) {
        program_.homes[id] = heir->second;
        continue;
      }
      if (heir == heirs_.end() && estimate(buffer_bytes(graph_[id])) < target_.large_buffer_bytes)
        continue;
      if (!safe) safe = safe_in_all_variants(launch);
      for (const Overwrite& pair :
           std::ranges::equal_range(*safe, written, {}, &Overwrite::written)) {
        const NodeId old = buffers[pair.read].node;
        if (uses_[old].last != step || buffers[pair.read].overwritten_by ||
            !(heir != heirs_.end() ? old == heir->second : may_follow(old, id))) {
          continue;
        }
        program_.homes[id] = program_.home_of(old);
        for (ScheduledKernel& variant : launch.variants)
          variant.buffers[pair.read].overwritten_by = written;
        break;
      }
    }
  }

  // Whether `next` can have the memory of `old`, which is dead and has the same dtype.
  bool may_follow(NodeId old, NodeId next) const {
    const Node& home = graph_[program_.home_of(old)];
    const Type& type = graph_[next].type;
    const Layout had = layout_of(home);
    const Layout wanted = layout_of(graph_[next]);
    if (is_output_[old] || !may_be_overwritten(graph_, old) || had.alignment != wanted.alignment ||
        volume(home.type.shape) != volume(type.shape) || !is_dense(home.type.shape, had.strides) ||
        !is_dense(type.shape, wanted.strides)) {
      return false;
    }
    // The caller gives one tensor as both the input and the output.
    return !is_output_[next] || !home.is<op::Input>() ||
           (home.type == type && same_places(type.shape, had.strides, wanted.strides));
  }

  // Values that lead up to an output lie in its buffer, unless the first of them is another's.
  void move_into_outputs() {
    absl::flat_hash_map<NodeId, NodeId> outputs;
    for (const auto& [id, home] : program_.homes) {
      if (is_output_[id] && !graph_[home].is<op::Input>() && !is_frameworks_result(graph_, home)) {
        outputs[home] = id;
      }
    }
    for (auto& [id, home] : program_.homes) {
      if (const auto output = outputs.find(home); output != outputs.end()) home = output->second;
    }
    for (const auto& [first, output] : outputs) {
      program_.homes[first] = output;
      program_.homes.erase(output);
    }
  }

  Program& program_;
  const Graph& graph_;
  const Target& target_;
  const absl::flat_hash_map<NodeId, NodeId> heirs_;
  std::vector<Uses> uses_;
  std::vector<bool> is_output_;
};

}  // namespace

void write_in_place(Program& program, const Target& target) {
  InPlaceWriter(program, target).run();
}

}  // namespace kfuse
