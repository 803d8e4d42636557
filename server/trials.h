// Makes the drafts of a survey into the contests that clients time.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>

#include "kfuse/v1/service.pb.h"
#include "server/nvrtc_set.h"
#include "server/worker.pb.h"

namespace kfuse {

// Fills in what a worker's survey lacks, and returns it as the cache stores it.
std::string finish_survey(worker::Survey survey, const Toolchain& toolchain);

// NOT_FOUND if there are no bytes, or if they are the survey of a build that this server is not.
absl::StatusOr<worker::Survey> open_survey(const std::string* bytes, const NvrtcSet& compilers);

// `add_binaries` is given the kernels of all the trials at once, as one plan.
absl::StatusOr<v1::Contest> build_contest(const worker::Survey::Contest& draft,
                                          absl::FunctionRef<absl::Status(v1::Plan&)> add_binaries);

}  // namespace kfuse
