#include "support/scalar.h"

#include <cmath>

#include "tests/testing.h"

namespace kfuse {
namespace {

using enum DType;

TEST_CASE("every 16-bit float survives a round trip, and ties go to even") {
  for (const DType dtype : {kF16, kBF16}) {
    int wrong = 0;
    for (uint64_t bits = 0; bits < 0xffff; ++bits) {
      const double value = Scalar::from_bits(dtype, bits).real();
      const double next = Scalar::from_bits(dtype, bits + 1).real();
      if (!std::isnan(value)) wrong += Scalar::from_real(dtype, value).bits() != bits;
      if (!std::isfinite(next) || !std::isfinite(value)) continue;
      wrong += Scalar::from_real(dtype, (value + next) / 2).bits() != bits + (bits & 1);
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("16-bit floats have their standard encodings") {
  CHECK(Scalar::from_real(kF16, 1).bits() == 0x3c00);
  CHECK(Scalar::from_real(kF16, 0x1p-24).bits() == 0x0001);
  CHECK(Scalar::from_real(kF16, 65519).bits() == 0x7bff);
  CHECK(Scalar::from_real(kF16, 65520).bits() == 0x7c00);
  CHECK(Scalar::from_real(kBF16, -0.0).bits() == 0x8000);
  CHECK(Scalar::from_real(kBF16, -1e300).bits() == 0xff80);
}

TEST_CASE("8-bit floats overflow to infinity, or to NaN where there is none") {
  CHECK(Scalar::from_real(kF8E4M3FN, 464).bits() == 0x7e);
  CHECK(Scalar::from_real(kF8E4M3FN, -465).bits() == 0xff);
  CHECK(Scalar::from_real(kF8E5M2, 61439).bits() == 0x7b);
  CHECK(Scalar::from_real(kF8E5M2, -61440).bits() == 0xfc);
  CHECK(Scalar::lowest(kF8E4M3FN).real() == -448);
  CHECK(Scalar::largest_finite(kF8E5M2).real() == 57344);
}

TEST_CASE("an integer rounds to a float once") {
  const int64_t just_above_a_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  CHECK(Scalar::from_integer(kF32, just_above_a_tie).real() == 0x1p60 + 0x1p37);
  CHECK(Scalar::highest(kU64).cast(kF32).real() == 0x1p64);
}

TEST_CASE("a float becomes an integer by truncation, with a defined result out of range") {
  CHECK(Scalar::from_real(kI32, -2.9).integer() == -2);
  CHECK(Scalar::from_real(kI32, 1e20) == Scalar::highest(kI32));
  CHECK(Scalar::from_real(kI64, std::nan("")).integer() == 0);
  CHECK(Scalar::from_real(kU8, -1).integer() == 255);
  CHECK(Scalar::lowest(kI8).integer() == -128);
}

TEST_CASE("a cast is lossless only if every value survives it") {
  CHECK(is_lossless_cast(kU8, kBF16));
  CHECK(is_lossless_cast(kU8, kI16));
  CHECK(is_lossless_cast(kBF16, kF32));
  CHECK(is_lossless_cast(kF8E5M2, kF16));
  CHECK_FALSE(is_lossless_cast(kF8E4M3FN, kF8E5M2));
  CHECK_FALSE(is_lossless_cast(kF16, kBF16));
  CHECK_FALSE(is_lossless_cast(kI8, kU64));
  CHECK_FALSE(is_lossless_cast(kI32, kF32));
  CHECK_FALSE(is_lossless_cast(kU8, kBool));
}

}  // namespace
}  // namespace kfuse
