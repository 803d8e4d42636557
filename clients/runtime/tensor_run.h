// Runs a plan on tensors in host memory, on any device.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "clients/runtime/device.h"
#include "clients/runtime/sim_device.h"
#include "support/tensor.h"

namespace kfuse::runtime {

struct TensorRunOptions {
  // If there are none, they are read from the inputs, as deduce_symbols does.
  std::vector<int64_t> symbols;
  // On `sim`, this says how to run and receives the counters.
  Simulation* simulation = nullptr;
};

// Copies `inputs` from host memory to the device, with the plan's strides and no more alignment
// than it asks for, runs the plan, waits, and returns row-major outputs.
//
// `resident` are the plan's last inputs, which lie on the device already. The plan has no external
// step. Where the plan's strides make elements of an input share an address, those must be equal.
absl::StatusOr<std::vector<Tensor>> run_from_host(const Device& device,
                                                  const Executable& executable,
                                                  std::span<const TensorView> inputs,
                                                  std::span<const TensorView> resident,
                                                  const TensorRunOptions& options = {});

// Loads the plan for one such run.
absl::StatusOr<std::vector<Tensor>> run_on_tensors(const Device& device,
                                                   const std::shared_ptr<const Plan>& plan,
                                                   std::span<const Tensor> inputs,
                                                   const TensorRunOptions& options = {});

}  // namespace kfuse::runtime
