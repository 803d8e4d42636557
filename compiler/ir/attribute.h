// The named arguments of a framework's op.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/expr.h"
#include "support/dtype.h"

namespace kfuse {

// Mirrors kfuse.v1.Attribute. An integer and a size are both an Expr.
struct Attribute {
  struct None {};
  struct Input {
    int position;  // Among the inputs of the node that are present.
  };
  struct Scalar {
    DType dtype;
    std::vector<Expr> words;
    bool is_tensor;
  };
  using List = std::vector<Attribute>;

  std::variant<None, bool, Expr, double, std::string, DType, Input, List, Scalar> value;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
};

struct NamedAttribute {
  std::string name;
  Attribute attribute;
};

// Sorted by name.
using Attributes = std::vector<NamedAttribute>;

}  // namespace kfuse
