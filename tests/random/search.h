// Runs a check on the trial of a seed, and shrinks one that fails.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <ranges>
#include <string>

#include "tests/random/checks.h"

namespace kfuse::testing {

using Check = absl::FunctionRef<absl::Status(const Trial&, Tally&)>;

struct Failure {
  uint64_t seed;
  Trial trial;  // The smallest that was found to fail too.
  std::string error;
};

// Each check runs in a process of its own, so that a crash is a failure like any other. Of what it
// changes, only the tally is kept. The caller has no other threads.
std::optional<Failure> find_failure(uint64_t seed, Check check, Tally& tally);

// Those that $KFUSE_RANDOM_GRAPHS gives as FIRST:END, or else the first `usual_count`.
std::ranges::iota_view<uint64_t, uint64_t> chosen_seeds(int usual_count);

std::string to_string(const Failure& failure);

}  // namespace kfuse::testing
