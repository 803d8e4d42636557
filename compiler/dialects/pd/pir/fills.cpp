// The ops of Paddle's saved programs that make tensors from numbers and from shapes.
#include <algorithm>
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/pir/operands.h"
#include "compiler/dialects/pd/pir/tables.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::pd::pir {
namespace {

void full(Call& call) {
  const Scalar value = Scalar::from_real(dtype_attribute(call, "dtype"), call.real("value"));
  call.define(0, call.builder().fill(value, call.sizes("shape")));
}

void full_like(Call& call) {
  const Value x = operand(call, 0);
  const Value value = scalar_operand(call, 1, dtype_attribute(call, "dtype", x.dtype()));
  call.define(0, broadcast_to(value, x.shape()));
}

void full_with_tensor(Call& call) {
  const Value value = scalar_operand(call, 0, dtype_attribute(call, "dtype"));
  call.define(0, broadcast_to(value, sizes_operand(call, 1)));
}

template <typename Number>
Value listed(Call& call, const std::vector<Number>& numbers, Scalar (*element)(DType, Number)) {
  auto table = std::make_shared<Tensor>(
      Tensor::zeros(dtype_attribute(call, "dtype"), {std::ssize(numbers)}));
  for (int64_t k = 0; k < std::ssize(numbers); ++k)
    table->set(k, element(table->dtype, numbers[k]));
  return call.builder().constant(std::move(table));
}

void full_int_array(Call& call) {
  call.define(0, listed(call, call.integers("value"), Scalar::from_integer));
}

// Its operand is only where Paddle puts the values.
void assign_value(Call& call) {
  const Value elements = listed(call, reals(call, "values"), Scalar::from_real);
  call.define(0, reshape(elements, call.sizes("shape")));
}

// The range of floats, if its bounds and its step are constants.
std::optional<Value> real_range(Call& call) {
  const auto start = known_number(operand(call, 0));
  const auto end = known_number(operand(call, 1));
  const auto step = known_number(operand(call, 2));
  if (!start || !end || !step) return std::nullopt;
  const double count = std::ceil((*end - *start) / *step);
  if (!(count <= kMaxElements)) return std::nullopt;
  const auto length = static_cast<int64_t>(std::max(count, 0.0));
  const Value k = cast(positions_along(call.builder(), {length}, 0), DType::kF64);
  return like(k, *start) + k * like(k, *step);
}

Value whole_range(Call& call) {
  const Shape start = sizes_operand(call, 0);
  const Shape end = sizes_operand(call, 1);
  const int64_t step = integer_operand(call, 2);
  const auto is_bound = [](const Shape& numbers) {
    return numbers.size() == 1 && std::abs(numbers[0].constant_term()) <= kMaxElements;
  };
  if (!is_bound(start) || !is_bound(end) || !is_bound({step}) || step == 0) {
    call.refuse("its bounds and its step must be within 2^48, and its step not 0");
  }
  return integers_between(call.builder(), start[0], end[0], step);
}

void arange(Call& call) {
  const DType dtype = dtype_attribute(call, "dtype");
  const std::optional<Value> real = is_float(dtype) ? real_range(call) : std::nullopt;
  call.define(0, cast(real ? *real : whole_range(call), dtype));
}

void shape_of(Call& call) {
  const Value x = operand(call, 0);
  call.define(0, sizes_of(x, 0, x.rank()));
}

void numel(Call& call) { call.define(0, call.builder().index(volume(operand(call, 0).shape()))); }

}  // namespace

std::vector<DialectOp> fill_ops() {
  return {
      {"arange", arange},       {"assign_value_", assign_value},
      {"full", full},           {"full_int_array", full_int_array},
      {"full_like", full_like}, {"full_with_tensor", full_with_tensor},
      {"numel", numel},         {"shape64", shape_of},
  };
}

}  // namespace kfuse::pd::pir
