#include "support/matches.h"

#include <limits>

#include "tests/testing.h"

namespace kfuse {
namespace {

using Numbers = std::vector<double>;

Tensor tensor_of(DType dtype, const Numbers& numbers) {
  Tensor tensor = Tensor::zeros(dtype, {std::ssize(numbers)});
  for (size_t k = 0; k < numbers.size(); ++k) tensor.set(k, Scalar::from_real(dtype, numbers[k]));
  return tensor;
}

bool halves_match(const Numbers& actual, const Numbers& reference, const Numbers& truth) {
  return check_matches(tensor_of(DType::kF16, actual),
                       {tensor_of(DType::kF16, reference), tensor_of(DType::kF64, truth)})
      .ok();
}

TEST_CASE("a float may err by twice the reference's error and 4 units of the largest") {
  // From 1024 to 2048, neighbouring halves are 1 apart.
  CHECK(halves_match({1024, 4}, {1024, 0}, {1024, 0}));
  CHECK_FALSE(halves_match({1024, 4.5}, {1024, 0}, {1024, 0}));
  CHECK(halves_match({1024, -10}, {1027, 0}, {1024, 0}));
  CHECK_FALSE(halves_match({1024, -10.5}, {1027, 0}, {1024, 0}));
}

TEST_CASE("against a framework, a unit is epsilon times the largest element") {
  Expected expected{tensor_of(DType::kF16, {1536, 0}), tensor_of(DType::kF64, {1536, 0})};
  CHECK_FALSE(check_matches(tensor_of(DType::kF16, {1536, 6}), expected).ok());
  expected.is_from_framework = true;
  CHECK(check_matches(tensor_of(DType::kF16, {1536, 6}), expected).ok());
  CHECK_FALSE(check_matches(tensor_of(DType::kF16, {1536, 6.5}), expected).ok());
}

TEST_CASE("an element may err by twice the reference's error in it and its own bound") {
  const auto matches = [](const Numbers& actual, const Numbers& bounds) {
    const Expected expected{tensor_of(DType::kF16, {1024, 0.75}),
                            tensor_of(DType::kF64, {1024, 0.5}), tensor_of(DType::kF64, bounds)};
    return check_matches(tensor_of(DType::kF16, actual), expected).ok();
  };
  const double inf = std::numeric_limits<double>::infinity();
  CHECK(matches({1024, 1.125}, {1, 0.125}));
  CHECK_FALSE(matches({1024, 1.25}, {1, 0.125}));
  // No bound loosens the limit that the largest element sets.
  CHECK(matches({1024, 5}, {inf, inf}));
  CHECK_FALSE(matches({1024, 5.25}, {inf, inf}));
}

TEST_CASE("NaN and the infinities must agree, and widen no tolerance") {
  const double inf = std::numeric_limits<double>::infinity();
  const double nan = std::numeric_limits<double>::quiet_NaN();
  CHECK(halves_match({nan, inf, inf}, {nan, inf, inf}, {nan, inf, 1e6}));
  CHECK(halves_match({8}, {inf}, {8}));
  CHECK(halves_match({1025}, {inf}, {1024}));
  CHECK(halves_match({1025}, {1024}, {nan}));
  CHECK_FALSE(halves_match({1030}, {inf}, {1024}));
  CHECK_FALSE(halves_match({nan}, {1}, {1}));
  CHECK_FALSE(halves_match({1}, {nan}, {nan}));
  CHECK_FALSE(halves_match({-inf}, {inf}, {inf}));
  CHECK_FALSE(halves_match({inf, 2}, {inf, 1}, {1e6, 1}));
}

TEST_CASE("integers, dtypes and shapes must be equal") {
  const Tensor reference = tensor_of(DType::kI32, {5, 1000000});
  const auto check = [&](DType dtype, const Numbers& actual) {
    return check_matches(tensor_of(dtype, actual), {reference, reference});
  };
  const auto code = absl::StatusCode::kFailedPrecondition;
  testing::require_ok(check(DType::kI32, {5, 1000000}));
  testing::check_error(check(DType::kI32, {5, 1000001}), code,
                       "in 1 of 2 elements, and at [1] is 1000001");
  testing::check_error(check(DType::kI64, {5, 1000000}), code, "is i64[2], not i32[2]");
  testing::check_error(check(DType::kI32, {5}), code, "is i32[1], not i32[2]");
}

}  // namespace
}  // namespace kfuse
