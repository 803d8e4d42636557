// Turns a kernel and a schedule into the code of its launches.
#pragma once

#include "compiler/schedule/code.h"
#include "compiler/schedule/form.h"
#include "compiler/schedule/overwrites.h"
#include "compiler/schedule/schedule.h"

namespace kfuse {

// One __global__ function, and how it is launched.
struct Function {
  code::Block body;
  // Tells a profiler's user what it computes: "reduce_maximum_exp".
  std::string summary;
  // Its parameters are the launch's buffers, then these, then the status word if it has subscripts
  // to check.
  std::vector<Expr> symbols;
  bool checks_subscripts = false;
  bool has_64_bit_indices = false;

  int threads = 0;
  Expr blocks;
  int cluster_blocks = 1;
  int dynamic_shared_bytes = 0;
  bool needs_registers = false;  // Then ptxas must not trade any for more blocks.
  // It is right only where this size is at least 0.
  Expr guard;
};

struct LaunchCode {
  struct Use {
    int buffer;  // Its position among the kernel's buffers, which the scratch buffers follow.
    DType dtype = DType::kOpaque;
    bool is_written;
  };

  // The first whose guard holds runs. The last one's always does.
  std::vector<Function> variants;
  std::vector<Use> buffers;  // The buffers that any variant uses, in order.
  // Positions in `buffers`. They hold in every variant, and are sorted.
  std::vector<Overwrite> safe_overwrites;
};

// The positions of the launch's buffers that are its parameters, if it makes these overwrites.
std::vector<int> passed_buffers(const LaunchCode& launch, std::span<const Overwrite> overwrites);

struct KernelCode {
  std::vector<LaunchCode> launches;
  // The buffers through which the launches pass partial results.
  std::vector<Type> scratch;
};

// `schedule` is one of the kernel's candidates. The result depends on nothing else, and names no
// node of the graph.
KernelCode apply_schedule(const KernelForms& kernel, const Schedule& schedule);

}  // namespace kfuse
