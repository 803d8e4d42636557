// An external step as a call of PyTorch's dispatcher, with no Python in between.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "clients/torch/direct_calls.h"
#include "kfuse/v1/plan.pb.h"

namespace kfuse::torch {

// What the Python package reads from an op's schema. A type is "Tensor", "int", "float", "bool",
// "dtype", "enum" or "Scalar", followed by "[]" for a list and "?" for an optional.
struct Signature {
  struct Parameter {
    std::string name;
    std::string type;
    std::optional<v1::Attribute> default_value;
  };
  std::string name;
  std::string overload;
  std::vector<Parameter> parameters;
  // Whether each result is a tensor, and not an integer.
  std::vector<bool> gives_tensor;
  // The op's opaque operands and results are tensors that share no memory with others.
  bool takes_opaque_values = false;
};

// The bits of each device, layout and memory format, by the text that stands for it in attributes.
using Enumerators = std::map<std::string, Word>;

class NativeCall {
 public:
  // Nothing if the interface cannot carry the step's attributes.
  static std::optional<NativeCall> bind(const v1::External& step, const Signature& signature,
                                        const Enumerators& enumerators, Place place);

  // `operands` are the step's, and `first` is the layout that was traced for its first result.
  // Returns false if PyTorch threw.
  bool operator()(std::span<const Handle> operands, std::span<const int64_t> sizes,
                  const runtime::TensorView& first, Place place, std::span<Result> results) const;

 private:
  struct Argument {
    enum class Kind : uint8_t { kWord, kSize, kOperand, kUndefined, kPresent, kList };
    Kind kind = Kind::kWord;
    // The bits, or a position among the sizes or the operands.
    Word value = 0;
    // The items of a list, or the value of an optional that is present.
    std::vector<Argument> items;
  };

  static std::optional<Argument> bind_argument(const v1::Attribute& given, std::string_view type,
                                               const Enumerators& enumerators);
  static Word word_for(const Argument& argument, std::span<const Handle> operands,
                       std::span<const int64_t> sizes);

  const Signature* signature_ = nullptr;
  std::vector<Argument> arguments_;
  DirectCall direct_ = nullptr;
};

}  // namespace kfuse::torch
