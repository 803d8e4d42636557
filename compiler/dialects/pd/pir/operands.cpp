#include "compiler/dialects/pd/pir/operands.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/shape_values.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

std::vector<int64_t> operand_sizes(Call& call) {
  if (!call.has("operand_sizes")) return std::vector<int64_t>(call.input_count(), 1);
  std::vector<int64_t> sizes = call.integers("operand_sizes");
  const auto fits = [&](int64_t size) { return size >= 0 && size <= call.input_count(); };
  if (!std::ranges::all_of(sizes, fits) ||
      std::reduce(sizes.begin(), sizes.end()) != call.input_count()) {
    fail(invalid_argument("operand_sizes does not add up to the inputs"));
  }
  return sizes;
}

// Paddle writes some whole numbers as floats, and casts sizes to the dtype that an op wants.
std::optional<Shape> whole_numbers_in(Value x) {
  if (const Node& node = x.builder()[x.id()]; node.applies(Primitive::kCast)) {
    const Value source(x.builder(), node.operands[0]);
    if (source.dtype() == DType::kI64 && bytes_of(x.dtype()) >= 4) x = source;
  }
  if (!is_float(x.dtype())) return shape_values(x);
  const std::optional<double> number = known_number(x);
  if (!number || std::trunc(*number) != *number || std::abs(*number) > kMaxElements) {
    return std::nullopt;
  }
  return Shape{static_cast<int64_t>(*number)};
}

}  // namespace

std::vector<Value> list_operand(Call& call, int position) {
  const std::vector<int64_t> sizes = operand_sizes(call);
  std::vector<Value> tensors;
  if (position >= std::ssize(sizes)) return tensors;
  const int64_t first = std::reduce(sizes.begin(), sizes.begin() + position);
  for (int64_t k = first; k < first + sizes[position]; ++k) {
    if (const auto input = call.optional_input(static_cast<int>(k))) tensors.push_back(*input);
  }
  return tensors;
}

std::optional<Value> optional_operand(Call& call, int position) {
  const std::vector<Value> tensors = list_operand(call, position);
  if (tensors.size() > 1) fail(invalid_argument("operand {} is a tensor, not a list", position));
  return tensors.empty() ? std::nullopt : std::optional(tensors.front());
}

Value operand(Call& call, int position) {
  if (const std::optional<Value> tensor = optional_operand(call, position)) return *tensor;
  fail(invalid_argument("operand {} is missing", position));
}

Value float_operand(Call& call, int position) {
  return widen(require_float(call, operand(call, position)));
}

Value scalar_operand(Call& call, int position, DType dtype) {
  return cast(reshape(operand(call, position), {}), dtype);
}

Shape sizes_operand(Call& call, int position) {
  Shape sizes;
  for (const Value tensor : list_operand(call, position)) {
    const std::optional<Shape> elements = whole_numbers_in(tensor);
    if (!elements) {
      call.refuse(fmt::format("operand {} does not follow from constants and shapes", position));
    }
    sizes.insert(sizes.end(), elements->begin(), elements->end());
    // Any number of scalars may be listed, but not of long lists.
    if (std::ssize(sizes) > kMaxListLength + call.input_count()) {
      call.refuse(fmt::format("operand {} has too many elements", position));
    }
  }
  return sizes;
}

std::vector<int64_t> integers_operand(Call& call, int position) {
  std::vector<int64_t> numbers;
  for (const Expr& size : sizes_operand(call, position)) {
    if (!size.constant()) call.refuse(fmt::format("operand {} depends on a symbol", position));
    numbers.push_back(*size.constant());
  }
  return numbers;
}

int64_t integer_operand(Call& call, int position) {
  const std::vector<int64_t> numbers = integers_operand(call, position);
  if (numbers.size() != 1) fail(invalid_argument("operand {} must have one element", position));
  return numbers.front();
}

std::optional<double> known_number(Value x) {
  const std::optional<Tensor> known = volume(x.shape()) == 1 ? known_value(x) : std::nullopt;
  return known ? std::optional(known->at(0).real()) : std::nullopt;
}

bool has_channels_last(Call& call) {
  const std::string format = call.text("data_format");
  if (format.starts_with("NC")) return false;
  if (!format.starts_with('N') || !format.ends_with('C')) {
    fail(invalid_argument("data_format cannot be {}", quote(format)));
  }
  return true;
}

std::vector<double> reals(Call& call, std::string_view name) {
  std::vector<double> numbers;
  const auto* list = call.attribute(name).as<Attribute::List>();
  for (const Attribute& item : list != nullptr ? std::span(*list) : std::span<const Attribute>()) {
    if (const auto* real = item.as<double>()) numbers.push_back(*real);
    if (const auto* size = item.as<Expr>(); size != nullptr && size->constant()) {
      numbers.push_back(static_cast<double>(*size->constant()));
    }
  }
  if (list == nullptr || numbers.size() != list->size()) {
    fail(invalid_argument("attribute \"{}\" must be a list of numbers", name));
  }
  return numbers;
}

}  // namespace kfuse::pd::pir
