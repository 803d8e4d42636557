#include "compiler/dialects/pd/pd.h"

#include <algorithm>
#include <array>

#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/dialects/pd/tables.h"

namespace kfuse::pd {
namespace {

struct Renaming {
  std::string_view name;
  std::string_view legacy_name;
};

// The ops of a saved program whose operands and attributes are those of a legacy op.
constexpr auto kRenamings = std::to_array<Renaming>({
    {"abs", "abs"},
    {"add", "elementwise_add"},
    {"add_n", "sum"},
    {"assign", "assign"},
    {"bmm", "matmul"},
    {"conv2d", "conv2d"},
    {"depthwise_conv2d", "depthwise_conv2d"},
    {"divide", "elementwise_div"},
    {"matmul", "matmul"},
    {"maximum", "elementwise_max"},
    {"minimum", "elementwise_min"},
    {"multiply", "elementwise_mul"},
    {"relu", "relu"},
    {"share_data_", "assign"},
    {"sigmoid", "sigmoid"},
    {"sqrt", "sqrt"},
    {"square", "square"},
    {"subtract", "elementwise_sub"},
    {"tanh", "tanh"},
});

Dialect dialect_of(std::string_view prefix, std::initializer_list<std::vector<DialectOp>> parts) {
  Dialect dialect{prefix};
  for (const auto& part : parts) dialect.ops.insert(dialect.ops.end(), part.begin(), part.end());
  return dialect;
}

std::vector<DialectOp> renamed_ops() {
  const std::vector<DialectOp> legacy = pd_dialect().ops;
  std::vector<DialectOp> ops;
  ops.reserve(kRenamings.size());
  for (const auto& [name, legacy_name] : kRenamings) {
    ops.push_back({name, std::ranges::find(legacy, legacy_name, &DialectOp::name)->convert});
  }
  return ops;
}

}  // namespace

Dialect pd_dialect() {
  return dialect_of("pd", {elementwise_ops(), reduction_ops(), contraction_ops(), view_ops()});
}

Dialect pd_op_dialect() {
  return dialect_of(
      "pd_op", {renamed_ops(), pir::activation_ops(), pir::pointwise_ops(), pir::reduction_ops(),
                pir::fill_ops(), pir::view_ops(), pir::indexing_ops(), pir::image_ops()});
}

}  // namespace kfuse::pd
