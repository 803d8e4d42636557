// ONNX's numbers for element types, which both its dialect and its file reader need.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "support/dtype.h"
#include "support/status.h"

namespace kfuse {

// The number is an onnx.TensorProto.DataType. A type that kfuse lacks gives nothing.
constexpr std::optional<DType> dtype_from_onnx(int64_t number) {
  using enum DType;
  // clang-format off
  constexpr auto kDTypes = std::to_array<std::pair<int64_t, DType>>({
      {1, kF32}, {2, kU8}, {3, kI8}, {4, kU16}, {5, kI16}, {6, kI32}, {7, kI64}, {9, kBool},
      {10, kF16}, {11, kF64}, {12, kU32}, {13, kU64}, {16, kBF16}, {17, kF8E4M3FN}, {19, kF8E5M2}});
  // clang-format on
  const auto* found = std::ranges::find(kDTypes, number, &std::pair<int64_t, DType>::first);
  return found == kDTypes.end() ? std::nullopt : std::optional(found->second);
}

// Why dtype_from_onnx gave nothing.
inline absl::Status unsupported_onnx_type(int64_t number) {
  // clang-format off
  constexpr auto kNames = std::to_array<std::pair<int64_t, std::string_view>>({
      {8, "STRING"}, {14, "COMPLEX64"}, {15, "COMPLEX128"}, {18, "FLOAT8E4M3FNUZ"},
      {20, "FLOAT8E5M2FNUZ"}, {21, "UINT4"}, {22, "INT4"}, {23, "FLOAT4E2M1"}, {24, "FLOAT8E8M0"},
      {25, "UINT2"}, {26, "INT2"}, {27, "FLOAT6E2M3"}, {28, "FLOAT6E3M2"}});
  // clang-format on
  const auto* found = std::ranges::find(kNames, number, &decltype(kNames)::value_type::first);
  return unimplemented("ONNX's element type {} ({}) is not supported", number,
                       found == kNames.end() ? "unknown" : found->second);
}

}  // namespace kfuse
