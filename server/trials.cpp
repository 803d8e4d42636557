#include "server/trials.h"

#include <algorithm>
#include <vector>

#include "kfuse/v1/plan.pb.h"
#include "proto/plan_format.h"
#include "server/source_hash.h"
#include "support/digest.h"
#include "support/status.h"

namespace kfuse {

// An id does not cover the compiler, so a record outlives an upgrade that leaves its trials alone.
std::string finish_survey(worker::Survey survey, const Toolchain& toolchain) {
  survey.set_compiler_hash(std::string(compiler_source_hash()));
  survey.set_nvrtc(toolchain.nvrtc);
  survey.set_arch(toolchain.arch);
  for (worker::Survey::Contest& contest : *survey.mutable_contests()) {
    DigestBuilder id;
    id.add(contest.id()).add(toolchain.nvrtc).add(nvrtc_source_hash());
    contest.set_id(id.finish().hex());
  }
  return survey.SerializeAsString();
}

absl::StatusOr<worker::Survey> open_survey(const std::string* bytes, const NvrtcSet& compilers) {
  worker::Survey survey;
  if (bytes != nullptr && survey.ParseFromString(*bytes) &&
      survey.compiler_hash() == compiler_source_hash() &&
      std::ranges::count(compilers.libraries(), survey.nvrtc(), &Nvrtc::build) > 0) {
    return survey;
  }
  return not_found("this server has no such survey: send the graph");
}

absl::StatusOr<v1::Contest> build_contest(const worker::Survey::Contest& draft,
                                          absl::FunctionRef<absl::Status(v1::Plan&)> add_binaries) {
  std::vector<v1::Plan> plans;
  v1::Plan all;
  for (const worker::Survey::Trial& trial : draft.trials()) {
    if (!plans.emplace_back().ParseFromString(trial.plan())) {
      return internal_error("a trial of the contest {} is malformed", draft.id());
    }
    all.mutable_kernels()->MergeFrom(plans.back().kernels());
  }
  KFUSE_RETURN_IF_ERROR(add_binaries(all));
  auto compiled = all.mutable_kernels()->begin();
  v1::Contest contest;
  contest.set_id(draft.id());
  for (int k = 0; k < draft.trials_size(); ++k) {
    for (v1::Kernel& kernel : *plans[k].mutable_kernels()) kernel = std::move(*compiled++);
    plans[k].set_key(DigestBuilder().add(draft.id()).add(k).finish().hex());
    v1::Contest::Trial& trial = *contest.add_trials();
    trial.set_schedule(draft.trials(k).schedule());
    trial.set_plan(seal_plan(plans[k]));
  }
  return contest;
}

}  // namespace kfuse
