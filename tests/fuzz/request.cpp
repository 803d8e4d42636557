// A compile request, as far as its CUDA source. The runtime must accept any plan that it gets.
#include "clients/runtime/plan.h"
#include "compiler/dialects/unnamed_sizes.h"
#include "kfuse/v1/plan.pb.h"
#include "kfuse/v1/service.pb.h"
#include "proto/plan_format.h"
#include "server/parse_request.h"
#include "server/translation.h"
#include "support/status.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/target.h"

void kfuse::testing::fuzz(std::string_view bytes) {
  v1::CompileRequest request;
  if (!RequestParser().parse(bytes, request, absl::OkStatus).ok()) return;
  if (!unify_unnamed_sizes(*request.mutable_graph()).ok()) return;
  StageTimes times;
  const auto translation = Translation::begin(request, 90, times);
  if (!translation.ok()) return;
  absl::StatusOr<v1::Plan> plan = translation->draft_plan(times);
  absl::Status fault = absl::IsInternal(plan.status()) ? plan.status() : absl::OkStatus();
  if (plan.ok()) {
    for (v1::Kernel& kernel : *plan->mutable_kernels()) {
      kernel.set_ptx("not compiled");
      kernel.set_cubin("not compiled");
    }
    fault = runtime::Plan::open(seal_plan(*plan)).status();
  }
  if (fault.ok()) return;
  fmt::print(stderr, "{}\n", message_of(fault));
  std::abort();
}

KFUSE_MUTATE_AS(kfuse::v1::CompileRequest)
