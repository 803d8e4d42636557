#include "proto/plan_format.h"

#include "kfuse/v1/plan.pb.h"
#include "proto/deterministic.h"
#include "support/digest.h"
#include "support/status.h"

namespace kfuse {
namespace {

// The checksum field of a plan whose other fields are `body`, as it stands on the wire.
std::string checksum_field(std::string_view body) {
  v1::Plan trailer;
  trailer.set_checksum(std::string(sha256(body).bytes()));
  return trailer.SerializeAsString();
}

size_t trailer_bytes() {
  static const size_t kBytes = checksum_field("").size();
  return kBytes;
}

}  // namespace

std::string seal_plan(const v1::Plan& plan) {
  std::string bytes = deterministic_bytes(plan, trailer_bytes());
  bytes += checksum_field(bytes);
  return bytes;
}

absl::StatusOr<v1::Plan> open_plan(std::string_view bytes) {
  v1::Plan plan;
  if (bytes.size() < trailer_bytes() ||
      !bytes.ends_with(checksum_field(bytes.substr(0, bytes.size() - trailer_bytes()))) ||
      !plan.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return data_loss("not a whole kfuse plan: its checksum is missing or wrong");
  }
  if (plan.format_version() != kPlanFormatVersion) {
    return unimplemented("the plan has format version {}, and this kfuse runs version {}",
                         plan.format_version(), kPlanFormatVersion);
  }
  return plan;
}

}  // namespace kfuse
