#include "support/matches.h"

#include <algorithm>
#include <cmath>

#include "support/status.h"

namespace kfuse {
namespace {

constexpr double kLastPlaceUnits = 4;

// The gap between neighbouring floats of this magnitude.
double last_place_unit(DType dtype, double magnitude) {
  const uint64_t largest_finite = Scalar::largest_finite(dtype).bits();
  const uint64_t bits =
      std::clamp<uint64_t>(Scalar::from_real(dtype, magnitude).bits() + 1, 1, largest_finite);
  return Scalar::from_bits(dtype, bits).real() - Scalar::from_bits(dtype, bits - 1).real();
}

bool same_number(Scalar a, Scalar b) {
  return a.real() == b.real() || (std::isnan(a.real()) && std::isnan(b.real()));
}

// Holds the floats of one tensor to the two limits.
class FloatRule {
 public:
  explicit FloatRule(const Expected& expected) : expected_(expected) {
    for (int64_t k = 0, count = expected.truth.element_count(); k < count; ++k) {
      const double error = reference_error(k);
      if (!std::isfinite(error)) continue;
      largest_reference_error_ = std::max(largest_reference_error_, error);
      largest_ = std::max(largest_, std::fabs(centre(k)));
    }
  }

  bool permits(int64_t k, Scalar actual) const {
    return same_number(actual, expected_.reference.at(k)) ||
           same_number(actual, expected_.truth.at(k).cast(actual.dtype())) ||
           std::fabs(actual.real() - centre(k)) <= allowed_error(k);
  }

  double allowed_error(int64_t k) const {
    // An element whose reference overflowed is not among those that gave the largest.
    const double magnitude = std::isfinite(centre(k)) ? std::fabs(centre(k)) : 0;
    const double unit = unit_of(std::max(largest_, magnitude));
    const double overall = 2 * largest_reference_error_ + kLastPlaceUnits * unit;
    if (!expected_.error_bounds) return overall;
    return std::fmin(overall, 2 * reference_error(k) + expected_.error_bounds->at(k).real());
  }

 private:
  double unit_of(double magnitude) const {
    const DType dtype = expected_.reference.dtype;
    const double gap = last_place_unit(dtype, magnitude);
    return expected_.is_from_framework ? std::max(gap, magnitude * last_place_unit(dtype, 1)) : gap;
  }

  double centre(int64_t k) const {
    const double truth = expected_.truth.at(k).real();
    return std::isfinite(truth) ? truth : expected_.reference.at(k).real();
  }

  double reference_error(int64_t k) const {
    return std::fabs(expected_.reference.at(k).real() - centre(k));
  }

  const Expected& expected_;
  double largest_reference_error_ = 0;
  double largest_ = 0;
};

std::vector<int64_t> coordinates_of(int64_t position, const Tensor& tensor) {
  std::vector<int64_t> coordinates(tensor.shape.size());
  for (size_t axis = coordinates.size(); axis-- > 0; position /= tensor.shape[axis]) {
    coordinates[axis] = position % tensor.shape[axis];
  }
  return coordinates;
}

std::string type_of(const Tensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
}

}  // namespace

absl::Status check_matches(const Tensor& actual, const Expected& expected) {
  const auto& [reference, truth, error_bounds, is_from_framework] = expected;
  if (actual.dtype != reference.dtype || actual.shape != reference.shape) {
    return failed_precondition("in its type, which is {}, not {}", type_of(actual),
                               type_of(reference));
  }
  if (truth.shape != actual.shape || (error_bounds && error_bounds->shape != actual.shape)) {
    return invalid_argument("in shape from its truth or its error bounds");
  }
  const auto rule = is_float(actual.dtype) ? std::make_optional<FloatRule>(expected) : std::nullopt;
  const int64_t count = actual.element_count();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t k = 0; k < count; ++k) {
    if (rule ? rule->permits(k, actual.at(k)) : actual.at(k) == reference.at(k)) continue;
    if (wrong++ == 0) first = k;
  }
  if (wrong == 0) return absl::OkStatus();
  const std::string limit =
      rule ? fmt::format(" (float64 gives {}, and an error of {:g} is allowed)",
                         truth.at(first).to_string(), rule->allowed_error(first))
           : "";
  return failed_precondition("in {} of {} elements, and at [{}] is {}, not {}{}", wrong, count,
                             fmt::join(coordinates_of(first, actual), ", "),
                             actual.at(first).to_string(), reference.at(first).to_string(), limit);
}

}  // namespace kfuse
