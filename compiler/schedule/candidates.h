// Lists a kernel's schedules, prices them, and chooses among them.
#pragma once

#include <absl/status/statusor.h>

#include "compiler/cost/model.h"
#include "compiler/ir/numerics.h"
#include "compiler/schedule/form.h"
#include "compiler/schedule/schedule.h"

namespace kfuse {

// Every kernel within the limits of limits.h has a schedule.
Schedule choose_schedule(const KernelForms& kernel, const Target& target, Numerics numerics);

// That one first, and then all the others that are right for the kernel.
std::vector<Schedule> candidates(const KernelForms& kernel, const Target& target,
                                 Numerics numerics);

// The candidate whose to_string() is `text`, so a stored text can name nothing else. NOT_FOUND if
// there is none.
absl::StatusOr<Schedule> find_candidate(const KernelForms& kernel, const Target& target,
                                        Numerics numerics, std::string_view text);

// The position of the variant that runs at the likely values of the symbols.
size_t likely_variant(const KernelForms& kernel, const Schedule& schedule);
// One for each launch that has blocks at the likely values of the symbols.
std::vector<Estimate> estimate_launches(const KernelForms& kernel, const Schedule& schedule,
                                        const Target& target);
// The sum of their times.
double estimate_ns(const KernelForms& kernel, const Schedule& schedule, const Target& target);

// Whether a kernel of one part would lose nothing of its schedule as one part of many.
bool can_share_launch(const Kernel& kernel, const Target& target);

}  // namespace kfuse
