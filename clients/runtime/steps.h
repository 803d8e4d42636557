// The part of a run that is the same on every device: guards, addresses and the order of steps.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <span>
#include <vector>

#include "clients/runtime/device.h"
#include "clients/runtime/gemm.h"

namespace kfuse::runtime {

// The values of one run.
struct Frame {
  std::vector<int64_t> sizes;
  // Each buffer's address.
  std::vector<Address> addresses;
};

// A device's side of one run. It is given no step that has nothing to do.
class Queue {
 public:
  virtual ~Queue() = default;

  // `blocks` fits a grid.
  virtual absl::Status launch(const Launch& launch, uint32_t blocks, const Frame& frame) = 0;
  virtual absl::Status fill(const Memset& fill, const Frame& frame) = 0;
  virtual absl::Status copy(const Memcpy& copy, const Frame& frame) = 0;
  virtual absl::Status multiply(const MatrixProduct& product, const Gemm& gemm,
                                const Frame& frame) = 0;
  // Copies between a buffer and the host, after the steps before. Offsets are in bytes.
  virtual absl::StatusOr<std::string> download(BufferId buffer, int64_t offset, int64_t bytes,
                                               const Frame& frame) = 0;
  virtual absl::Status upload(BufferId buffer, std::string_view bytes, const Frame& frame) = 0;
  // The framework is about to read this window on `buffer`.
  virtual absl::Status lend(BufferId /*buffer*/, const TensorView& /*window*/,
                            const Frame& /*frame*/) {
    return absl::OkStatus();
  }
};

// A plan's CONSTANT buffers, on a device.
struct Constants {
  // The block is null if the constants have no bytes.
  std::unique_ptr<Memory> memory;
  // Each buffer's address, or 0 if it is not a constant.
  std::vector<Address> addresses;
};

absl::StatusOr<Constants> load_constants(const Plan& plan, const Device& device);

// Executable::run, for the device behind `queue`. Re-entrant.
absl::Status perform_steps(const Plan& plan, const Constants& constants,
                           const RunArguments& arguments, Queue& queue);

}  // namespace kfuse::runtime
