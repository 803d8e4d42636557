// Lets a kernel's results take the places of its operands.
#include <algorithm>

#include "compiler/program/program.h"

namespace kfuse {
namespace {

class InPlaceWriter {
 public:
  InPlaceWriter(Program& program, const Target& target)
      : program_(program),
        graph_(program.graph),
        target_(target),
        aliases_(find_aliased_outputs(graph_)),
        uses_(program.buffer_count()),
        is_output_(program.buffer_count()) {
    for (int step = 0; step < std::ssize(program.steps); ++step) {
      for (const BufferId id : buffers_of(program.steps[step])) {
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
  // The first and the last step that use a buffer.
  struct Uses {
    int first = INT32_MAX;
    int last = -1;
  };

  void visit(Launch& launch, int step) {
    const LaunchCode& code = launch.code();
    std::vector<bool> is_overwritten(launch.buffers.size());
    for (int written = 0; written < std::ssize(launch.buffers); ++written) {
      const BufferId id = launch.buffers[written];
      if (!code.buffers[written].is_written || uses_[id].first != step || is_input(id)) continue;
      const auto alias = aliases_.find(id);
      const bool is_aliased = alias != aliases_.end();
      if (is_aliased && uses_[alias->second].last < step) {
        program_.homes[id] = alias->second;
        continue;
      }
      if (!is_aliased && estimate(program_.bytes_in(id)) < target_.large_buffer_bytes) continue;
      for (const Overwrite& pair :
           std::ranges::equal_range(code.safe_overwrites, written, {}, &Overwrite::written)) {
        const BufferId old = launch.buffers[pair.read];
        if (uses_[old].last != step || is_overwritten[pair.read] ||
            !(is_aliased ? old == alias->second : may_follow(old, id))) {
          continue;
        }
        program_.homes[id] = program_.home_of(old);
        launch.overwrites.push_back(pair);
        is_overwritten[pair.read] = true;
        break;
      }
    }
  }

  bool is_input(BufferId id) const { return program_.provider_of(id) == Provider::kCaller; }

  // Whether `next` can have the memory of `old`, which is dead and has the same dtype.
  bool may_follow(BufferId old, BufferId next) const {
    if (is_output_[old] || !(program_.is_scratch(old) || may_be_overwritten(graph_, old)))
      return false;
    const BufferId home = program_.home_of(old);
    const Type& old_type = program_.type_of(home);
    const Type& type = program_.type_of(next);
    const Layout had = program_.layout_of(home);
    const Layout wanted = program_.layout_of(next);
    if (had.alignment != wanted.alignment || volume(old_type.shape) != volume(type.shape) ||
        !is_dense(old_type.shape, had.strides) || !is_dense(type.shape, wanted.strides)) {
      return false;
    }
    // The caller gives one tensor as both the input and the output.
    return !is_output_[next] || !is_input(home) ||
           (old_type == type && same_places(type.shape, had.strides, wanted.strides));
  }

  // Values that lead up to an output lie in its buffer, unless the first of them is another's.
  void move_into_outputs() {
    absl::flat_hash_map<BufferId, BufferId> outputs;
    for (const auto& [id, home] : program_.homes) {
      if (is_output_[id] && program_.provider_of(home) == Provider::kProgram) {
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
  const absl::flat_hash_map<BufferId, BufferId> aliases_;
  std::vector<Uses> uses_;
  std::vector<bool> is_output_;
};

}  // namespace

void write_in_place(Program& program, const Target& target) {
  InPlaceWriter(program, target).run();
}

}  // namespace kfuse
