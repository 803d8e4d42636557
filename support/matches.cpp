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

double allowed_error(const Tensor& reference, const Tensor& truth) {
  double reference_error = 0;
  double largest = 0;
  for (int64_t k = 0, count = truth.element_count(); k < count; ++k) {
    const double exact = truth.at(k).real();
    const double error = std::fabs(reference.at(k).real() - exact);
    if (!std::isfinite(error)) continue;
    reference_error = std::max(reference_error, error);
    largest = std::max(largest, std::fabs(exact));
  }
  return 2 * reference_error + kLastPlaceUnits * last_place_unit(reference.dtype, largest);
}

bool same_number(Scalar a, Scalar b) {
  return a.real() == b.real() || (std::isnan(a.real()) && std::isnan(b.real()));
}

bool float_matches(Scalar actual, Scalar reference, Scalar truth, double allowed) {
  return same_number(actual, reference) || same_number(actual, truth.cast(actual.dtype())) ||
         std::fabs(actual.real() - truth.real()) <= allowed;
}

std::string type_of(const Tensor& tensor) {
  return fmt::format("{}[{}]", name_of(tensor.dtype), fmt::join(tensor.shape, ", "));
}

}  // namespace

absl::Status check_matches(const Tensor& actual, const Tensor& reference, const Tensor& truth) {
  if (actual.dtype != reference.dtype || actual.shape != reference.shape ||
      actual.shape != truth.shape) {
    return failed_precondition("it is {}, the reference {} and the truth {}", type_of(actual),
                               type_of(reference), type_of(truth));
  }
  const bool is_exact = !is_float(actual.dtype);
  const double allowed = is_exact ? 0 : allowed_error(reference, truth);
  for (int64_t k = 0, count = actual.element_count(); k < count; ++k) {
    if (is_exact ? actual.at(k) == reference.at(k)
                 : float_matches(actual.at(k), reference.at(k), truth.at(k), allowed)) {
      continue;
    }
    return failed_precondition(
        "element {} is {}, the reference {} and the truth {}; an error of {:g} is allowed", k,
        actual.at(k).to_string(), reference.at(k).to_string(), truth.at(k).to_string(), allowed);
  }
  return absl::OkStatus();
}

}  // namespace kfuse
