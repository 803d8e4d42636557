#include "clients/torch/native_call.h"

#include <absl/container/inlined_vector.h>

#include <bit>

namespace kfuse::torch {
namespace {

std::optional<Word> constant_word(const v1::Attribute& given, std::string_view type,
                                  const Enumerators& enumerators) {
  if (type == "int" && given.has_integer()) return given.integer();
  if (type == "bool" && given.has_boolean()) return given.boolean();
  if (type == "dtype" && given.has_dtype()) {
    return aten().number_of(static_cast<DType>(given.dtype()));
  }
  if (type == "float" && (given.has_real() || given.has_integer())) {
    return std::bit_cast<Word>(given.has_real() ? given.real()
                                                : static_cast<double>(given.integer()));
  }
  if (type == "enum" && enumerators.contains(given.text())) return enumerators.at(given.text());
  return std::nullopt;
}

}  // namespace

std::optional<NativeCall::Argument> NativeCall::bind_argument(const v1::Attribute& given,
                                                              std::string_view type,
                                                              const Enumerators& enumerators) {
  using enum Argument::Kind;
  const bool is_none = given.value_case() == v1::Attribute::VALUE_NOT_SET;
  Argument whole;
  const auto add_item = [&](const v1::Attribute& item, size_t suffix) {
    std::optional<Argument> bound =
        bind_argument(item, type.substr(0, type.size() - suffix), enumerators);
    if (!bound) return false;
    whole.items.push_back(*std::move(bound));
    return true;
  };
  if (type.ends_with('?')) {
    whole.kind = is_none ? kWord : kPresent;
    return is_none || add_item(given, 1) ? std::optional(whole) : std::nullopt;
  }
  if (type.ends_with("[]")) {
    whole.kind = kList;
    const auto add = [&](const v1::Attribute& item) { return add_item(item, 2); };
    const bool is_bound = given.has_list() && std::ranges::all_of(given.list().items(), add);
    return is_bound ? std::optional(whole) : std::nullopt;
  }
  if (type == "Tensor" && given.has_input()) return Argument{kOperand, given.input()};
  if (type == "Tensor" && is_none) return Argument{kUndefined};
  if (type == "int" && given.has_size()) return Argument{kSize, std::stoul(given.size())};
  if (const auto word = constant_word(given, type, enumerators)) return Argument{kWord, *word};
  return std::nullopt;
}

std::optional<NativeCall> NativeCall::bind(const v1::External& step, const Signature& signature,
                                           const Enumerators& enumerators, Place place) {
  if (std::ssize(signature.gives_tensor) != step.results_size()) return std::nullopt;
  NativeCall call;
  call.signature_ = &signature;
  for (const auto& [name, type, default_value] : signature.parameters) {
    const auto given = step.attributes().find(name);
    const bool is_given = given != step.attributes().end();
    if (!is_given && type == "Scalar") continue;
    if (!is_given && !default_value) return std::nullopt;
    std::optional<Argument> argument =
        bind_argument(is_given ? given->second : *default_value, type, enumerators);
    if (!argument) return std::nullopt;
    call.arguments_.push_back(*std::move(argument));
  }
  call.direct_ = find_direct_call(step.op(), call.arguments_.size(), place);
  const bool suits_dispatcher = call.arguments_.size() == signature.parameters.size() &&
                                std::ranges::count(signature.gives_tensor, false) == 0;
  return call.direct_ != nullptr || suits_dispatcher ? std::optional(call) : std::nullopt;
}

// The dispatcher takes over each handle, each list and each box.
Word NativeCall::word_for(const Argument& argument, std::span<const Handle> operands,
                          std::span<const int64_t> sizes) {
  using enum Argument::Kind;
  TensorObject* tensor = nullptr;
  ListObject* list = nullptr;
  switch (argument.kind) {
    case kWord: return argument.value;
    case kSize: return sizes[argument.value];
    case kOperand:
      if (const Handle& operand = operands[argument.value]) {
        return reinterpret_cast<Word>(another_reference(operand.get()).release());
      }
      [[fallthrough]];
    case kUndefined:
      aten().aoti_torch_new_uninitialized_tensor(&tensor);
      return reinterpret_cast<Word>(tensor);
    case kPresent:
      return reinterpret_cast<Word>(new Word(word_for(argument.items[0], operands, sizes)));
    case kList:
      aten().torch_new_list_reserve_size(argument.items.size(), &list);
      for (const Argument& item : argument.items) {
        aten().torch_list_push_back(list, word_for(item, operands, sizes));
      }
      break;
  }
  return reinterpret_cast<Word>(list);
}

bool NativeCall::operator()(std::span<const Handle> operands, std::span<const int64_t> sizes,
                            const runtime::TensorView& first, Place place,
                            std::span<Result> results) const {
  absl::InlinedVector<Word, 24> stack(std::max(arguments_.size(), results.size()));
  for (size_t k = 0; k < arguments_.size(); ++k)
    stack[k] = word_for(arguments_[k], operands, sizes);
  if (direct_ != nullptr)
    return direct_({{stack.data(), arguments_.size()}, first, place}, results);
  // The signature is that of the PyTorch which is running, so that is the version to name.
  if (aten().torch_call_dispatcher(signature_->name.c_str(), signature_->overload.c_str(),
                                   stack.data(), aten().abi_version) != 0) {
    return false;
  }
  for (size_t k = 0; k < results.size(); ++k) {
    results[k].tensor = adopt(std::bit_cast<TensorObject*>(stack[k]));
  }
  return true;
}

}  // namespace kfuse::torch
