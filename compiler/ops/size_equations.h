// Says, in the error that refuses two sizes for not being provably equal, what would make them so.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string_view>

#include "compiler/ir/expr.h"

namespace kfuse {

// A symbol would have to be another, or else a number. Both are given by position.
struct SizeEquation {
  int symbol = 0;
  std::optional<int> other_symbol;
  int64_t number = 0;
};

// UNIMPLEMENTED, with a message that starts with `what`.
absl::Status not_always_equal(std::string_view what, const Expr& a, const Expr& b);

// An equation that such an error was for want of, if a simple one may mend it.
std::optional<SizeEquation> missing_equation(const absl::Status& error);

}  // namespace kfuse
