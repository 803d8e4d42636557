#include "support/scalar.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace kfuse {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The encoding of a float of 8 or 16 bits.
struct NarrowFormat {
  int fraction_bits;
  int bias;
  uint64_t sign;
  // What follows the largest finite number: infinity, or else the one NaN.
  uint64_t overflow;

  uint64_t nan() const { return sign - 1; }
};

NarrowFormat narrow_format(DType dtype) {
  switch (dtype) {
    case DType::kF8E4M3FN: return {3, 7, 0x80, 0x7f};
    case DType::kF8E5M2: return {2, 15, 0x80, 0x7c};
    case DType::kF16: return {10, 15, 0x8000, 0x7c00};
    default: return {7, 127, 0x8000, 0x7f80};
  }
}

uint64_t encode_narrow(DType dtype, double value) {
  const NarrowFormat format = narrow_format(dtype);
  const uint64_t sign = std::signbit(value) ? format.sign : 0;
  // A GPU drops the sign of a 16-bit NaN, and PyTorch keeps that of an 8-bit one.
  if (std::isnan(value)) return (is_8_bit_float(dtype) ? sign : 0) | format.nan();
  if (std::isinf(value)) return sign | format.overflow;
  const int exponent = std::max(value == 0 ? -format.bias : std::ilogb(value), 1 - format.bias);
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::scalbn(std::fabs(value), format.fraction_bits - exponent)));
  // The significand's leading bit, and any carry out of it, count into the exponent field.
  const auto field = static_cast<uint64_t>(exponent) + format.bias - 1;
  return sign | std::min((field << format.fraction_bits) + significand, format.overflow);
}

double decode_narrow(DType dtype, uint64_t bits) {
  const NarrowFormat format = narrow_format(dtype);
  const double sign = bits & format.sign ? -1 : 1;
  const uint64_t magnitude = bits & ~format.sign;
  if (magnitude > format.overflow || magnitude == format.nan()) {
    return std::copysign(std::nan(""), sign);
  }
  if (magnitude == format.overflow) return sign * kInfinity;
  const int field = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
  const uint64_t significand =
      magnitude - (static_cast<uint64_t>(field - 1) << format.fraction_bits);
  return sign *
         std::scalbn(static_cast<double>(significand), field - format.bias - format.fraction_bits);
}

template <typename Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

// Rounds an integer to a float. Going through a double would round twice, so for a narrower float
// the bits that a double would drop are gathered into its last one, which decides ties rightly.
Scalar round_integer(DType dtype, bool negative, uint64_t magnitude) {
  if (const int excess = std::bit_width(magnitude) - 53; excess > 0 && dtype != DType::kF64) {
    const uint64_t dropped = magnitude & ((uint64_t{1} << excess) - 1);
    magnitude = (magnitude - dropped) | (static_cast<uint64_t>(dropped != 0) << excess);
  }
  const auto value = static_cast<double>(magnitude);
  return Scalar::from_real(dtype, negative ? -value : value);
}

// The bits of magnitude that a dtype holds exactly.
int precision(DType dtype) {
  if (is_narrow_float(dtype)) return narrow_format(dtype).fraction_bits + 1;
  switch (dtype) {
    case DType::kBool: return 1;
    case DType::kF32: return 24;
    case DType::kF64: return 53;
    default: return 8 * bytes_of(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  }
}

}  // namespace

Scalar Scalar::from_bits(DType dtype, uint64_t bits) {
  Scalar scalar;
  scalar.dtype_ = dtype;
  const int width = dtype == DType::kBool ? 1 : 8 * bytes_of(dtype);
  scalar.bits_ = width == 64 ? bits : bits & ((uint64_t{1} << width) - 1);
  return scalar;
}

Scalar Scalar::from_real(DType dtype, double value) {
  if (is_narrow_float(dtype)) return from_bits(dtype, encode_narrow(dtype, value));
  switch (dtype) {
    case DType::kBool: return from_bits(dtype, value != 0);
    case DType::kF32: return from_bits(dtype, std::bit_cast<uint32_t>(static_cast<float>(value)));
    case DType::kF64: return from_bits(dtype, std::bit_cast<uint64_t>(value));
    case DType::kI64: return from_bits(dtype, saturate<int64_t>(value));
    case DType::kU64: return from_bits(dtype, saturate<uint64_t>(value));
    case DType::kU32: return from_bits(dtype, saturate<uint32_t>(value));
    default: return from_bits(dtype, saturate<int32_t>(value));
  }
}

Scalar Scalar::from_integer(DType dtype, int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  if (is_float(dtype)) return round_integer(dtype, value < 0, value < 0 ? -bits : bits);
  return from_bits(dtype, dtype == DType::kBool ? value != 0 : bits);
}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return from_real(dtype, -highest(dtype).real());
  return from_bits(dtype, ~highest(dtype).bits());
}

Scalar Scalar::highest(DType dtype) {
  if (dtype == DType::kF8E4M3FN) return largest_finite(dtype);
  if (is_float(dtype)) return from_real(dtype, kInfinity);
  return from_bits(dtype, ~uint64_t{0} >> (64 - precision(dtype)));
}

Scalar Scalar::largest_finite(DType dtype) {
  return from_bits(dtype, from_real(dtype, kInfinity).bits() - 1);
}

double Scalar::real() const {
  if (is_narrow_float(dtype_)) return decode_narrow(dtype_, bits_);
  switch (dtype_) {
    case DType::kF32: return std::bit_cast<float>(static_cast<uint32_t>(bits_));
    case DType::kF64: return std::bit_cast<double>(bits_);
    case DType::kU64: return static_cast<double>(bits_);
    default: return static_cast<double>(integer());
  }
}

int64_t Scalar::integer() const {
  const int unused = is_signed_integer(dtype_) ? 64 - 8 * bytes_of(dtype_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

Scalar Scalar::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (is_float(dtype_)) return from_real(dtype, real());
  if (dtype_ == DType::kU64 && is_float(dtype)) return round_integer(dtype, false, bits_);
  return from_integer(dtype, integer());
}

std::string Scalar::to_string() const {
  if (dtype_ == DType::kBool) return fmt::to_string(bits_ != 0);
  if (dtype_ == DType::kF64) return fmt::to_string(real());
  if (is_float(dtype_)) return fmt::to_string(static_cast<float>(real()));
  return is_signed_integer(dtype_) ? fmt::to_string(integer()) : fmt::to_string(bits_);
}

bool is_lossless_cast(DType from, DType to) {
  if (from == to) return true;
  if (is_float(from)) return is_float(to) && bytes_of(to) > bytes_of(from);
  if (is_signed_integer(from) && !is_signed_integer(to) && !is_float(to)) return false;
  return precision(to) >= precision(from);
}

}  // namespace kfuse
