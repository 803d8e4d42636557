// One element of any dtype, and exact conversions between dtypes on the host.
#pragma once

#include <cstdint>
#include <string>

#include "support/dtype.h"

namespace kfuse {

// A scalar is its dtype and its bits: 0.0 differs from -0.0, and a NaN equals itself.
class Scalar {
 public:
  Scalar() = default;

  // Keeps the bits that fit the dtype.
  static Scalar from_bits(DType dtype, uint64_t bits);
  // To a float, rounds to nearest even, and overflows to infinity, or to NaN where it has none. To
  // an integer, truncates toward zero and saturates at 64 bits for the 64-bit dtypes and at 32 for
  // the others, which then wrap; NaN gives 0. To bool, tests for non-zero.
  static Scalar from_real(DType dtype, double value);
  // To a float, rounds to nearest even. To an integer, wraps. To bool, tests for non-zero.
  static Scalar from_integer(DType dtype, int64_t value);
  // The ends of the dtype's order: the infinities, for a float that has them.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);
  // The dtype is a float.
  static Scalar largest_finite(DType dtype);

  DType dtype() const { return dtype_; }
  uint64_t bits() const { return bits_; }
  // Exact for floats and for integers of up to 53 bits.
  double real() const;
  // For integers and bool. A u64 above the largest i64 comes back wrapped.
  int64_t integer() const;

  // Converts with one rounding, by the rules of from_real and from_integer.
  Scalar cast(DType dtype) const;
  std::string to_string() const;

  bool operator==(const Scalar&) const = default;

 private:
  DType dtype_ = DType::kBool;
  uint64_t bits_ = 0;
};

// Whether every value of `from` survives a cast to `to`.
bool is_lossless_cast(DType from, DType to);

}  // namespace kfuse
