// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kfuse {

// Numbered as kfuse.v1.DType is.
enum class DType : uint8_t {
  kBool = 1,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kOpaque,
  kF8E4M3FN,
  kF8E5M2,
};

constexpr std::optional<DType> dtype_from_number(int number) {
  if (number < static_cast<int>(DType::kBool) || number > static_cast<int>(DType::kF8E5M2)) {
    return std::nullopt;
  }
  return static_cast<DType>(number);
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"bool", "i8",     "i16",      "i32",   "i64",  "u8",
                                 "u16",  "u32",    "u64",      "f16",   "bf16", "f32",
                                 "f64",  "opaque", "f8e4m3fn", "f8e5m2"};
  return kNames[static_cast<int>(dtype) - 1];
}

constexpr int bytes_of(DType dtype) {
  constexpr std::array kBytes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 0, 1, 1};
  return kBytes[static_cast<int>(dtype) - 1];
}

constexpr bool is_signed_integer(DType d) { return d >= DType::kI8 && d <= DType::kI64; }
constexpr bool is_unsigned_integer(DType d) { return d >= DType::kU8 && d <= DType::kU64; }
constexpr bool is_integer(DType d) { return is_signed_integer(d) || is_unsigned_integer(d); }
constexpr bool is_8_bit_float(DType d) { return d == DType::kF8E4M3FN || d == DType::kF8E5M2; }
constexpr bool is_16_bit_float(DType d) { return d == DType::kF16 || d == DType::kBF16; }
// A kernel only stores and converts these. Whatever is computed from one is computed in float32.
constexpr bool is_narrow_float(DType d) { return is_8_bit_float(d) || is_16_bit_float(d); }
constexpr bool is_float(DType d) {
  return is_narrow_float(d) || d == DType::kF32 || d == DType::kF64;
}

}  // namespace kfuse
