#include "server/translation.h"

#include "codegen/plan_writer.h"
#include "compiler/dialects/convert.h"
#include "compiler/pipeline.h"
#include "kfuse/v1/service.pb.h"
#include "server/request_target.h"
#include "support/status.h"

namespace kfuse {

absl::StatusOr<Translation> Translation::begin(const v1::CompileRequest& request, int arch,
                                               StageTimes& times) {
  if (!v1::Numerics_IsValid(request.numerics())) {
    return invalid_argument("numerics {} is unknown", static_cast<int>(request.numerics()));
  }
  KFUSE_ASSIGN_OR_RETURN(SourceGraph graph, read_graph(request.graph()));
  times.lap("validate");
  Translation translation;
  translation.numerics_ = request.numerics() == v1::STRICT ? Numerics::kStrict : Numerics::kDefault;
  KFUSE_ASSIGN_OR_RETURN(translation.target_, read_target(arch, request.gpu()));
  KFUSE_ASSIGN_OR_RETURN(
      translation.places_,
      parse_places(std::vector<std::string>(request.places().begin(), request.places().end())));
  DigestBuilder digest;
  digest.add(canonical_hash(graph).bytes()).add(static_cast<int>(translation.numerics_));
  const Target& target = translation.target_;
  digest.add(target.multiprocessors).add(target.shared_bytes_per_block);
  digest.add(target.l2_bytes).add(target.max_cluster_blocks);
  for (const Place& place : translation.places_) digest.add(to_string(place));
  translation.digest_ = digest.finish();
  translation.graph_ = std::make_shared<const SourceGraph>(std::move(graph));
  times.lap("hash");
  return translation;
}

absl::StatusOr<v1::Plan> Translation::draft_plan(StageTimes& times) const {
  KFUSE_ASSIGN_OR_RETURN(const Program program,
                         compile(*graph_, {numerics_, target_, places_}, times));
  v1::Plan plan = write_plan(program, target_.arch);
  times.lap("emit");
  return plan;
}

std::vector<std::string> Translation::supported_ops() { return convertible_ops(); }

}  // namespace kfuse
