// Where a request lets its ops run. CompileRequest.places gives the meaning of each word.
#pragma once

#include <absl/status/statusor.h>

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace kfuse {

struct Place {
  enum class Kind : uint8_t { kGpu, kKernels, kCpu, kFramework };
  enum class ImageOrder : uint8_t { kAny, kNchw, kNhwc };

  Kind target = Kind::kGpu;
  std::optional<DType> precision;  // Nothing means any.
  bool allows_tf32 = false;
  ImageOrder layout = ImageOrder::kAny;

  auto operator<=>(const Place&) const = default;
};

// Sorted and without repeats, since neither order nor spelling means anything.
absl::StatusOr<std::vector<Place>> parse_places(std::span<const std::string> texts);

// In full: "gpu/f32/any".
std::string to_string(const Place& place);

}  // namespace kfuse
