// Paddle's names for element types, which both its dialects and its file reader need.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "support/dtype.h"

namespace kfuse {

struct PaddleDType {
  DType dtype;
  int64_t number;         // Of VarType.Type in Paddle's framework.proto.
  std::string_view name;  // In a saved program's attributes, ...
  std::string_view tag;   // ... and in its types.
};

inline constexpr auto kPaddleDTypes = std::to_array<PaddleDType>({
    {DType::kBool, 0, "bool", "0.t_bool"},
    {DType::kI16, 1, "int16", "0.t_i16"},
    {DType::kI32, 2, "int32", "0.t_i32"},
    {DType::kI64, 3, "int64", "0.t_i64"},
    {DType::kF16, 4, "float16", "0.t_f16"},
    {DType::kF32, 5, "float32", "0.t_f32"},
    {DType::kF64, 6, "float64", "0.t_f64"},
    {DType::kU8, 20, "uint8", "0.t_ui8"},
    {DType::kI8, 21, "int8", "0.t_i8"},
    {DType::kBF16, 22, "bfloat16", "0.t_bf16"},
});

// The row whose `column` holds `key`, or null for a type that kfuse lacks.
template <typename Key>
constexpr const PaddleDType* find_paddle_dtype(Key PaddleDType::* column,
                                               std::type_identity_t<Key> key) {
  const auto* found = std::ranges::find(kPaddleDTypes, key, column);
  return found == kPaddleDTypes.end() ? nullptr : found;
}

}  // namespace kfuse
