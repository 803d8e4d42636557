#include "server/translation.h"

#include "codegen/plan_writer.h"
#include "compiler/dialects/convert.h"
#include "compiler/pipeline.h"
#include "kfuse/v1/service.pb.h"
#include "support/status.h"

namespace kfuse {

static_assert(static_cast<int>(Numerics::kStrict) == v1::STRICT &&
              static_cast<int>(Numerics::kFast) == v1::FAST);

absl::StatusOr<Translation> Translation::begin(const v1::CompileRequest& request,
                                               StageTimes& times) {
  if (!v1::Numerics_IsValid(request.numerics())) {
    return invalid_argument("numerics {} is unknown", static_cast<int>(request.numerics()));
  }
  KFUSE_ASSIGN_OR_RETURN(SourceGraph graph, read_graph(request.graph()));
  times.lap("validate");
  Translation translation;
  translation.numerics_ = static_cast<Numerics>(request.numerics());
  KFUSE_ASSIGN_OR_RETURN(
      translation.places_,
      parse_places(std::vector<std::string>(request.places().begin(), request.places().end())));
  DigestBuilder digest;
  digest.add(canonical_hash(graph).bytes()).add(request.numerics());
  for (const Place& place : translation.places_) digest.add(to_string(place));
  translation.digest_ = digest.finish();
  translation.graph_ = std::make_shared<const SourceGraph>(std::move(graph));
  times.lap("hash");
  return translation;
}

absl::StatusOr<v1::Plan> Translation::draft_plan(int arch, StageTimes& times) const {
  KFUSE_ASSIGN_OR_RETURN(const Program program,
                         compile(*graph_, {numerics_, {.arch = arch}, places_}, times));
  v1::Plan plan = write_plan(program, arch);
  times.lap("emit");
  return plan;
}

std::vector<std::string> Translation::supported_ops() { return convertible_ops(); }

}  // namespace kfuse
