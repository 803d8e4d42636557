// A plan loaded on a device, and the arguments of one run.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>

#include "clients/runtime/layout.h"
#include "clients/runtime/plan.h"

namespace kfuse::runtime {

// One external step of one run. Its spans last until the framework returns.
struct ExternalCall {
  // A position in Plan::steps.
  uint32_t step = 0;
  // The value of each of Plan::sizes.
  std::span<const int64_t> sizes;
  // An address is that of the window's first element. OPAQUE values have none.
  std::span<const TensorView> operands;
  // The layouts that the results must have. The framework sets their addresses.
  std::span<TensorView> results;
};

// Performs external steps, on the thread of the run and in the order of its stream. It owns their
// results: those that are not released are the plan's outputs, or were left by a run that failed.
class Framework {
 public:
  virtual ~Framework() = default;

  // May itself run plans, this one included.
  virtual absl::Status perform(const ExternalCall& call) = 0;
  // No later step reads this result, or this buffer that a step frees.
  virtual void release(BufferId buffer) = 0;

  // Whether it provides each buffer that a step acquires, and hears of each that a step frees. A
  // call then gives only the lasting start of the workspace, and no output that is acquired.
  virtual bool allocates() const { return false; }
  // A multiple of kWorkspaceAlignment, or else the run fails.
  virtual Address allocate(BufferId /*buffer*/) { return 0; }
};

struct Simulation;

// The arguments of one run, which borrows all that they name.
struct RunArguments {
  std::span<const int64_t> symbols;
  // The addresses of tensors that have the layouts that `bind_symbols` gives. That of an OPAQUE
  // value or an EXTERNAL output is ignored, and an UPDATED buffer has the same in both.
  std::span<const Address> inputs;
  std::span<const Address> outputs;
  Address workspace = 0;
  // A CUstream, for `cuda`.
  void* stream = nullptr;
  // A framework is needed if the plan has external steps.
  Framework* framework = nullptr;
  // On `sim`, this may say how to run and receive the counters: see sim_device.h.
  Simulation* simulation = nullptr;
};

// Immutable: it may run on several threads at once, each with a workspace of its own.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual const Plan& plan() const = 0;

  // Checks the symbols' ranges, the addresses' alignment, and that no input overlaps one that is
  // written (FAILED_PRECONDITION, before any step), and performs the steps. On `cuda` that only
  // enqueues them, and once the thread has run a plan as large, allocates nothing; but a host step
  // waits for the stream. It begins with check_indices.
  virtual absl::Status run(const RunArguments& arguments) const = 0;

  // OUT_OF_RANGE if a kernel has met an index out of range that has not been reported yet. It waits
  // for nothing, so it speaks only for runs that have finished. On `sim` the run itself fails.
  virtual absl::Status check_indices() const { return absl::OkStatus(); }
};

}  // namespace kfuse::runtime
