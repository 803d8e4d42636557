#include "server/jobs.h"

#include <utility>

#include "compiler/dialects/unnamed_sizes.h"
#include "kfuse/v1/plan.pb.h"
#include "kfuse/v1/service.pb.h"
#include "server/translation.h"
#include "support/status.h"

namespace kfuse {
namespace {

// A request is its kind, an architecture, its text, and for a kernel NVRTC's build.
constexpr const char* kDraftJob = "draft";
constexpr const char* kKernelJob = "kernel";

// The plan, and then each stage's name and ticks.
absl::StatusOr<Message> answer_draft(const std::string& bytes, int arch) {
  StageTimes times;
  v1::CompileRequest request;
  if (!request.ParseFromString(bytes)) return internal_error("a worker got no CompileRequest");
  KFUSE_RETURN_IF_ERROR(unify_unnamed_sizes(*request.mutable_graph()));
  KFUSE_ASSIGN_OR_RETURN(const Translation translation, Translation::begin(request, arch, times));
  KFUSE_ASSIGN_OR_RETURN(const v1::Plan plan, translation.draft_plan(times));
  Message answer(1);
  plan.SerializeToString(answer.data());
  times.lap("emit");
  for (const auto& [name, time] : times.stages()) {
    answer.insert(answer.end(), {name, std::to_string(time.count())});
  }
  return answer;
}

absl::StatusOr<Message> answer_kernel(const Nvrtc& nvrtc, const std::string& source, int arch) {
  KFUSE_ASSIGN_OR_RETURN(KernelBinary binary, nvrtc.compile(source, arch));
  v1::Kernel entry;
  entry.set_ptx(std::move(binary.ptx));
  entry.set_cubin(std::move(binary.cubin));
  entry.set_registers(binary.registers);
  entry.set_spill_bytes(binary.spill_bytes);
  entry.set_shared_bytes(binary.shared_bytes);
  return Message{entry.SerializeAsString()};
}

}  // namespace

Message draft_request(std::string compile_request, int arch) {
  Message request = {kDraftJob, std::to_string(arch)};
  request.push_back(std::move(compile_request));
  return request;
}

Draft read_draft(Message answer) {
  Draft draft{std::move(answer[0])};
  for (size_t i = 1; i + 1 < answer.size(); i += 2) {
    draft.stages.push_back({answer[i], StageTimes::Clock::duration(std::stoll(answer[i + 1]))});
  }
  return draft;
}

Message kernel_request(std::string source, const Toolchain& toolchain) {
  return {kKernelJob, std::to_string(toolchain.arch), std::move(source), toolchain.nvrtc};
}

void serve_jobs(const NvrtcSet& compilers) {
  serve_messages([&](const Message& request) -> absl::StatusOr<Message> {
    const int arch = std::stoi(request[1]);
    if (request[0] == kDraftJob) return answer_draft(request[2], arch);
    for (const Nvrtc& nvrtc : compilers.libraries()) {
      if (nvrtc.build() == request[3]) return answer_kernel(nvrtc, request[2], arch);
    }
    return internal_error("NVRTC {} was replaced since the server started", request[3]);
  });
}

}  // namespace kfuse
