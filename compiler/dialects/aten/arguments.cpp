#include "compiler/dialects/aten/arguments.h"

#include <algorithm>

#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

// Versions of the dialect: see aten.h.
constexpr int kFirstThatSaturates = 2;
constexpr int kFirstThatRoundsOnce = 3;

// Unlike a minimum and a maximum, this keeps a NaN's sign.
Value saturated(Value x, double largest) {
  const Value bound = like(x, largest);
  const Value overflows = pointwise(Primitive::kLt, bound, pointwise(Primitive::kAbs, x));
  return select(overflows, pointwise(Primitive::kCopysign, bound, x), x);
}

// Bool, integer or float, in rising order.
int category(DType dtype) { return is_float(dtype) ? 2 : int{is_integer(dtype)}; }

// A number, a scalar tensor or a tensor with axes, in rising order.
int priority(const Operand& x) { return x.is_number ? 0 : 1 + int{!x.is_scalar()}; }

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (bytes_of(a) != bytes_of(b)) return bytes_of(a) > bytes_of(b) ? a : b;
  return is_float(a) ? DType::kF32 : DType::kI16;
}

bool holds(DType dtype, Value number) {
  if (!is_integer(dtype)) return true;
  const std::optional<Tensor> known = known_value(number);
  if (!known) return dtype == DType::kI64;
  const double value = known->at(0).real();
  return value >= Scalar::lowest(dtype).real() && value <= Scalar::highest(dtype).real();
}

}  // namespace

Operand operand(Call& call, std::string_view name) {
  Builder& builder = call.builder();
  const Attribute& attribute = call.attribute(name);
  if (const std::optional<Value> value = call.tensor(attribute)) {
    const auto* scalar = attribute.as<Attribute::Scalar>();
    return {*value, scalar != nullptr && !scalar->is_tensor};
  }
  if (const auto* flag = attribute.as<bool>()) {
    return {builder.fill(Scalar::from_integer(DType::kBool, int64_t{*flag})), true};
  }
  if (const auto* size = attribute.as<Expr>()) {
    const std::optional<int64_t> fixed = size->constant();
    return {fixed ? builder.fill(Scalar::from_integer(DType::kI64, *fixed)) : builder.index(*size),
            true};
  }
  // Text stands for a Python object: a complex number, or an integer beyond 64 bits.
  if (attribute.as<std::string>() != nullptr) {
    call.refuse(fmt::format("attribute \"{}\" is no number that kfuse has", name));
  }
  return {builder.fill(Scalar::from_real(DType::kF64, call.real(name))), true};
}

Value tensor(Call& call, std::string_view name) { return operand(call, name).value; }

std::vector<Value> tensors(Call& call, std::string_view name) {
  std::vector<Value> values;
  const auto* list = call.attribute(name).as<Attribute::List>();
  for (const Attribute& item : list != nullptr ? *list : Attribute::List()) {
    if (const std::optional<Value> value = call.tensor(item)) values.push_back(*value);
  }
  if (list == nullptr || values.size() != list->size()) {
    fail(invalid_argument("attribute \"{}\" must be a list of tensors", name));
  }
  return values;
}

Value checked_operand(Call& call, std::string_view name, DType dtype) {
  const Operand x = operand(call, name);
  if (x.is_number && !holds(dtype, x.value)) {
    call.refuse(fmt::format("attribute \"{}\" may not fit {}", name, name_of(dtype)));
  }
  return to_dtype(call, x.value, dtype);
}

int axis_of(Call& call, Value x, std::string_view name, int64_t otherwise) {
  return checked_axis(call.integer(name, otherwise), std::max(x.rank(), 1));
}

void ignore_tensor_options(Call& call) {
  for (const char* name : {"dtype", "layout", "device", "pin_memory", "memory_format"}) {
    call.ignore(name);
  }
}

Type result_type(Call& call, int position) {
  if (const Type* declared = call.declared_type(position)) return *declared;
  fail(invalid_argument("it does not declare the type of result {}", position));
}

void give(Call& call, Value value, int position) {
  call.define(position, to_dtype(call, value, result_type(call, position).dtype));
}

Value to_dtype(const Call& call, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_narrow_float(dtype)) {
    if (x.dtype() != DType::kF64 || call.version() < kFirstThatRoundsOnce) x = cast(x, DType::kF32);
    if (dtype == DType::kF8E4M3FN && call.version() >= kFirstThatSaturates) {
      x = saturated(x, Scalar::highest(dtype).real());
    }
    return cast(x, dtype);
  }
  if (dtype == DType::kU8 && is_float(x.dtype())) return cast(cast(x, DType::kI64), dtype);
  return cast(x, dtype);
}

Value as_opmath(Call& call, std::string_view name) {
  const Operand x = operand(call, name);
  const DType dtype = result_type(call).dtype;
  if (x.is_scalar() && is_narrow_float(dtype)) return cast(x.value, DType::kF32);
  return widen(to_dtype(call, x.value, dtype));
}

DType common_dtype(const Operand& a, const Operand& b) {
  const auto dtype_of = [](const Operand& x) {
    return x.is_number && is_float(x.value.dtype()) ? DType::kF32 : x.value.dtype();
  };
  if (priority(a) != priority(b) && category(dtype_of(a)) == category(dtype_of(b))) {
    return dtype_of(priority(a) > priority(b) ? a : b);
  }
  return promoted(dtype_of(a), dtype_of(b));
}

Primitive primitive_for(Primitive primitive, DType dtype) {
  if (dtype != DType::kBool) return primitive;
  if (primitive == Primitive::kAdd) return Primitive::kMax;
  return primitive == Primitive::kMul ? Primitive::kMin : primitive;
}

}  // namespace kfuse::aten
