// Matrix products and convolutions, and who may perform them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/expr.h"
#include "compiler/ir/place.h"

namespace kfuse {

// Slides [filters, channels / groups, window...] over [images, channels, space...], to give
// [images, filters, space...].
struct Convolution {
  struct Axis {
    int64_t stride = 1;
    int64_t dilation = 1;
    // Zeros to pad with. Neither count is negative.
    Expr before;
    Expr after;
  };
  std::vector<Axis> axes;
  int64_t groups = 1;
};

enum class Performer : uint8_t { kCublas, kKernel, kFramework, kHost };

inline std::string_view name_of(Performer performer) {
  constexpr std::string_view kNames[] = {"cuBLAS", "a generated kernel", "the framework",
                                         "the host"};
  return kNames[static_cast<int>(performer)];
}

struct Implementation {
  Performer performer;
  Place place;  // With the precision that the op would be computed in.
};

// The result's dtype is the operands', or f32 if they are 16-bit floats.
struct ContractionSpec {
  // Without one, it multiplies [..., rows, depth] by [..., depth, columns], where the leading axes
  // are the same. The result is [..., rows, columns], though its shape may lack axes of size 1.
  std::optional<Convolution> convolution;

  // Dispatch fills in the rest. Before it, a product is cuBLAS's.
  std::vector<Implementation> permitted;
  std::string description;  // Names the framework's op.
  // Another graph computes it too, so the choice may not depend on its neighbours.
  bool is_as_written = false;
};

}  // namespace kfuse
