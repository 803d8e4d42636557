#include "clients/formats/onnx_opsets.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "clients/formats/onnx_names.h"

namespace kfuse::formats {
namespace {

constexpr int64_t kOldestReadOpset = 11;

// Operators that mean the same from the opset `since` to kOldestReadOpset.
struct SettledOperators {
  int64_t since;
  const char* names;
};

// The table has kfuse's operators, and follows ONNX's schemas. The reader itself resolves a
// Constant of any opset.
constexpr auto kSettledOperators = std::to_array<SettledOperators>({
    {1,
     "Constant GlobalAveragePool GlobalMaxPool Identity LRN LpNormalization Not Shape Size "
     "Softplus "
     "Softsign SpaceToDepth Transpose"},
    {2, "GlobalLpPool"},
    {5, "Reshape"},
    {6,
     "Abs Ceil Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log Neg Reciprocal Relu "
     "Selu Sigmoid Sqrt Tanh Tile"},
    {7, "Acos Add And Asin Atan Cos Div Mul Or Pow Sin Sub Tan Xor"},
    {8, "Expand Max Mean Min Sum"},
    {9,
     "Acosh Asinh Atanh BatchNormalization Cast ConstantOfShape Cosh Erf EyeLike Greater IsNaN "
     "Less "
     "MatMul MeanVarianceNormalization PRelu Shrink Sign Sinh Where"},
    {10,
     "ConvInteger DequantizeLinear Dropout IsInf MatMulInteger Mod QLinearConv QLinearMatMul "
     "QuantizeLinear ReverseSequence ThresholdedRelu"},
});

}  // namespace

int64_t readable_opset(int64_t opset, std::span<const onnx::NodeProto* const> nodes) {
  if (opset >= kOldestReadOpset) return opset;
  absl::flat_hash_set<std::string> unchanged;
  for (const auto& [since, names] : kSettledOperators) {
    if (since > opset) break;
    for (const absl::string_view name : absl::StrSplit(names, ' ')) {
      unchanged.insert("onnx." + std::string(name));
    }
  }
  const auto is_unchanged = [&](const onnx::NodeProto* node) {
    return unchanged.contains(op_of(*node));
  };
  return std::ranges::all_of(nodes, is_unchanged) ? kOldestReadOpset : opset;
}

}  // namespace kfuse::formats
