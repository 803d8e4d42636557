// A loaded plan, bound to the arguments of one of PyTorch's graphs.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <deque>
#include <nlohmann/json_fwd.hpp>

#include "clients/runtime/executable.h"
#include "clients/torch/native_call.h"
#include "clients/torch/python.h"

namespace kfuse::torch {

// Threads may share one.
struct Program {
  struct Step {
    // An external step has a call if the interface can carry it.
    std::optional<NativeCall> call;
    // Python has performed it where that call failed, and does so from then on.
    mutable std::atomic<bool> is_left_to_python = false;
  };
  struct Input {
    // The input's place among a call's values.
    ssize_t position = 0;
    // The call drops it from them once no step needs it.
    bool is_dropped = false;
  };

  const runtime::Executable* executable = nullptr;
  Place place;
  // Without its kernels and its constants' data.
  v1::Plan message;
  std::map<std::string, Signature> signatures;  // By op.
  std::deque<Step> steps;
  absl::flat_hash_map<runtime::BufferId, Input> inputs;

  const runtime::Plan& plan() const { return executable->plan(); }
};

// `interface` is what kfuse/torch/_program.py writes. `executable` must outlive the program.
absl::StatusOr<std::unique_ptr<Program>> make_program(const runtime::Executable& executable,
                                                      v1::Plan message,
                                                      const nlohmann::json& interface);

// What the Python package must know of the plan at these symbols: its outputs, the inputs that it
// writes to, its external steps, and what is live at its peak.
absl::StatusOr<nlohmann::json> outline_of(const Program& program, std::span<const int64_t> symbols);
// What it must know to perform one external step.
absl::StatusOr<nlohmann::json> outline_of_step(const Program& program, uint32_t step);

// The Python objects of one call.
struct Caller {
  // Two lists. The first starts with the items of the second.
  Object* values;
  Object* arguments;
  // Takes a step's position, the list of its operands and the address of the plan's sizes, and
  // gives the list of its results. With one argument it allocates so many bytes, to raise PyTorch's
  // own error if it cannot.
  Object* performer;
};

// Gives the list of the plan's outputs. It is called with the interpreter's lock, and lets go of
// that for most of its time. FAILED_PRECONDITION means that a guard failed and nothing has run.
absl::StatusOr<Reference> run(const Program& program, std::span<const int64_t> symbols,
                              void* stream, const Caller& caller);

}  // namespace kfuse::torch
