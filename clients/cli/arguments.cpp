#include "clients/cli/arguments.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <optional>
#include <random>

#include "clients/formats/elements.h"
#include "clients/formats/npy.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse::cli {
namespace {

constexpr uint64_t kMaxRandomBytes = uint64_t{16} << 30;

using GivenInputs = std::vector<std::optional<Tensor>>;

// The VALUE of each NAME=VALUE, at the position of the input or symbol of that name.
template <typename Named>
absl::StatusOr<std::vector<std::optional<std::string>>> assignments(
    std::string_view kind, std::span<const std::string> texts, const std::vector<Named>& items) {
  std::vector<std::optional<std::string>> values(items.size());
  for (const std::string& text : texts) {
    const size_t equals = text.find('=');
    if (equals == text.npos) {
      return invalid_argument("--{} {} lacks the NAME= before its value", kind, quote(text));
    }
    const std::string name = text.substr(0, equals);
    const auto found = std::ranges::find(items, name, &Named::name);
    if (found == items.end()) {
      std::vector<std::string> names;
      names.reserve(items.size());
      for (const Named& item : items) names.push_back(quote(item.name));
      return invalid_argument("there is no {} {} among [{}]", kind, quote(name),
                              fmt::join(names, ", "));
    }
    if (std::exchange(values[found - items.begin()], text.substr(equals + 1))) {
      return invalid_argument("{} {} is given twice", kind, quote(name));
    }
  }
  return values;
}

absl::StatusOr<Tensor> read_npy(const std::string& path) {
  KFUSE_ASSIGN_OR_RETURN(const std::string bytes, read_file(path));
  absl::StatusOr<Tensor> tensor = formats::parse_npy(bytes);
  if (!tensor.ok()) return with_context(tensor.status(), quote(path));
  return tensor;
}

absl::StatusOr<GivenInputs> given_inputs(const Signature& signature,
                                         const formats::Weights& weights, const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const auto files, assignments("input", flags.inputs, signature.inputs));
  GivenInputs given(files.size());
  for (size_t k = 0; k < files.size(); ++k) {
    const std::string& name = signature.inputs[k].name;
    if (!files[k] && !weights.contains(name)) continue;
    absl::StatusOr<Tensor> tensor = files[k] ? read_npy(*files[k]) : weights.at(name)();
    if (!tensor.ok()) return with_context(tensor.status(), "input " + quote(name));
    given[k] = *std::move(tensor);
  }
  return given;
}

std::optional<int64_t> size_from_inputs(size_t symbol, const Signature& signature,
                                        const GivenInputs& given) {
  for (size_t k = 0; k < given.size(); ++k) {
    const auto& axes = signature.inputs[k].axis_symbols;
    const auto axis = std::ranges::find(axes, std::optional(symbol));
    if (given[k] && axis != axes.end() && axis - axes.begin() < std::ssize(given[k]->shape)) {
      return given[k]->shape[axis - axes.begin()];
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<int64_t>> symbol_values(const Signature& signature,
                                                   const GivenInputs& given, const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const auto texts, assignments("symbol", flags.symbols, signature.symbols));
  std::vector<int64_t> values;
  for (size_t k = 0; k < texts.size(); ++k) {
    const auto& [name, range] = signature.symbols[k];
    std::optional<int64_t> value = size_from_inputs(k, signature, given);
    if (texts[k] && !absl::SimpleAtoi(*texts[k], &value.emplace())) {
      return invalid_argument("symbol {}: {} is not an integer", name, quote(*texts[k]));
    }
    if (!value) return invalid_argument("symbol {0} has no value: give --symbol {0}=VALUE", name);
    if (*value < range.min || *value > range.max) {
      return invalid_argument("symbol {}: {} is outside its range, {} to {}", name, *value,
                              range.min, range.max);
    }
    values.push_back(*value);
  }
  return values;
}

absl::StatusOr<Tensor> fitted(Tensor tensor, const runtime::TensorLayout& layout) {
  if (tensor.dtype == DType::kF32 && formats::travels_as_float32(layout.dtype)) {
    tensor = formats::cast_tensor(tensor, layout.dtype);
  }
  if (tensor.dtype == layout.dtype && tensor.shape == layout.shape) return tensor;
  return invalid_argument("it must be {}[{}], and is {}[{}]", name_of(layout.dtype),
                          fmt::join(layout.shape, ", "), name_of(tensor.dtype),
                          fmt::join(tensor.shape, ", "));
}

// Floats are standard normal, integers lie from 0 to 99, and half the booleans are true.
absl::StatusOr<Tensor> random_tensor(const runtime::TensorLayout& layout, std::mt19937_64 engine) {
  if (layout.dtype == DType::kOpaque)
    return unimplemented("only a framework can give an opaque value");
  KFUSE_ASSIGN_OR_RETURN(const uint64_t bytes, formats::byte_size(layout.dtype, layout.shape));
  if (std::max<uint64_t>(bytes, layout.bytes) > kMaxRandomBytes) {
    return resource_exhausted("it passes the limit on a random input, 16 GiB");
  }
  std::normal_distribution<double> real;
  std::uniform_int_distribution<int64_t> integer(0, layout.dtype == DType::kBool ? 1 : 99);
  Tensor tensor = Tensor::zeros(layout.dtype, layout.shape);
  for (int64_t k = 0, count = tensor.element_count(); k < count; ++k) {
    tensor.set(k, is_float(layout.dtype) ? Scalar::from_real(layout.dtype, real(engine))
                                         : Scalar::from_integer(layout.dtype, integer(engine)));
  }
  if (layout.strides == runtime::row_major_strides(layout.shape)) return tensor;
  // Elements that share an address must be equal.
  return runtime::gather(runtime::scatter(tensor, layout), layout);
}

// Each input has a stream of its own, so that giving one leaves the others as they were.
std::mt19937_64 engine_for(uint64_t seed, uint64_t position) {
  std::seed_seq sequence{seed, seed >> 32, position};
  return std::mt19937_64(sequence);
}

}  // namespace

absl::StatusOr<Arguments> gather_arguments(const Signature& signature,
                                           const formats::Weights& weights, const Flags& flags) {
  Arguments arguments;
  KFUSE_ASSIGN_OR_RETURN(GivenInputs given, given_inputs(signature, weights, flags));
  KFUSE_ASSIGN_OR_RETURN(arguments.symbols, symbol_values(signature, given, flags));
  KFUSE_ASSIGN_OR_RETURN(const auto layouts, signature.layouts(arguments.symbols));
  for (size_t k = 0; k < given.size(); ++k) {
    const Signature::Input& input = signature.inputs[k];
    if (!given[k] && input.is_shaping && !is_float(layouts[k].dtype)) {
      return invalid_argument(
          "input {} sets a shape or an axis, so it cannot be random: give it with --input",
          quote(input.name));
    }
    absl::StatusOr<Tensor> tensor = given[k] ? fitted(*std::move(given[k]), layouts[k])
                                             : random_tensor(layouts[k], engine_for(flags.seed, k));
    if (!tensor.ok()) return with_context(tensor.status(), "input " + quote(input.name));
    arguments.inputs.push_back(*std::move(tensor));
  }
  return arguments;
}

absl::Status hint_symbols(v1::Graph& graph, const Flags& flags) {
  std::vector<Signature::Symbol> symbols;
  for (const v1::Symbol& symbol : graph.symbols()) symbols.push_back({symbol.name()});
  KFUSE_ASSIGN_OR_RETURN(const auto texts, assignments("symbol", flags.symbols, symbols));
  for (int k = 0; k < graph.symbols_size(); ++k) {
    if (!texts[k]) continue;
    int64_t hint = 0;
    if (!absl::SimpleAtoi(*texts[k], &hint) || hint < 1) {
      return invalid_argument("symbol {}: {} is not a positive integer", symbols[k].name,
                              quote(*texts[k]));
    }
    graph.mutable_symbols(k)->set_hint(hint);
  }
  return absl::OkStatus();
}

}  // namespace kfuse::cli
