// The compiler's side of tuning: which of a graph's schedules are worth timing on a GPU, and the
// program that has the winners.
//
// A graph's kernels are numbered in the order in which they are scheduled, and equal ones count
// once. No schedule has a bearing on that order.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <vector>

#include "compiler/pipeline.h"
#include "compiler/tuning/arena.h"

namespace kfuse {

inline constexpr size_t kMaxContests = 256;
inline constexpr size_t kMaxCandidates = 4;

// A costly kernel, and the few schedules among which only a GPU can choose.
struct Contest {
  struct Candidate {
    Schedule schedule;
    KernelCode code;
  };

  int kernel;
  Arena arena;
  // The cost model's choice comes first, and then the others by their estimates.
  std::vector<Candidate> candidates;
};

// The costliest kernel's comes first. `options.choose` is not used.
absl::StatusOr<std::vector<Contest>> find_contests(const SourceGraph& source,
                                                   CompileOptions options, StageTimes& times);

// For some kernels, the text of the schedule to take in place of the cost model's.
using Winners = std::map<uint32_t, std::string>;

// INVALID_ARGUMENT if a winner is none of its kernel's candidates.
absl::StatusOr<Program> compile_with(const Winners& winners, const SourceGraph& source,
                                     CompileOptions options, StageTimes& times);

}  // namespace kfuse
