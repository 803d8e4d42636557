// Paddle's elementwise ops, and their gradients.
#include <algorithm>
#include <cmath>

#include "compiler/dialects/pd/arguments.h"
#include "compiler/dialects/pd/formulas.h"
#include "compiler/dialects/pd/tables.h"
#include "compiler/ops/activations.h"
#include "compiler/ops/arithmetic.h"
#include "compiler/ops/formulas.h"
#include "support/status.h"

namespace kfuse::pd {
namespace {

using enum Primitive;

// Broadcasting.

// Which axis of a result of `rank` axes an operand's first one is. The attribute "axis" says so for
// the operand of lower rank, and counts from the last such place if it is negative.
int first_axis(Call& call, int operand_rank, int rank) {
  const int64_t axis = call.integer("axis", -1);
  const int room = rank - operand_rank;
  if (room == 0) return 0;
  if (axis < -room - 1 || axis > room) {
    fail(invalid_argument("with axis {}, an operand's {} axes do not lie within the result's {}",
                          axis, operand_rank, rank));
  }
  return static_cast<int>(axis < 0 ? room + 1 + axis : axis);
}

Value aligned(Call& call, Value x, int rank) {
  return with_axes_at(x, first_axis(call, x.rank(), rank), rank);
}

// Undoes a broadcast from `shape`: adds up the gradients of all copies of each element.
Value sum_to_shape(Call& call, Value gradient, const Shape& shape) {
  const auto rank = static_cast<int>(shape.size());
  const int first = first_axis(call, rank, gradient.rank());
  std::vector<int64_t> axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < first || axis >= first + rank || shape[axis - first] == 1) {
      if (gradient.size(axis) != 1) axes.push_back(axis);
    } else {
      require_equal(shape[axis - first], gradient.size(axis), [&] {
        return fmt::format("shape {} does not broadcast to Out@GRAD's {}", to_string(shape),
                           to_string(gradient.shape()));
      });
    }
  }
  return reshape(reduce(kAdd, gradient, axes, false), shape);
}

// Forward ops.

template <Primitive kPrimitive>
Value apply(Value x) {
  return pointwise(kPrimitive, x);
}

Value logistic(Value x) { return cast(sigmoid(widen(x)), x.dtype()); }
Value square(Value x) { return x * x; }

template <Value (*kFormula)(Value)>
void unary(Call& call) {
  call.define(0, kFormula(Slots(call, {"X"})["X"]));
}

template <Primitive kPrimitive>
void binary(Call& call) {
  const Slots in(call, {"X", "Y"});
  const int rank = std::max(in["X"].rank(), in["Y"].rank());
  const Value x = aligned(call, in["X"], rank);
  const Value y = aligned(call, in["Y"], rank);
  const bool truncates = kPrimitive == kDiv && is_integer(x.dtype());
  call.define(0, pointwise(truncates ? kTruncDiv : kPrimitive, x, y));
}

void convert_dtype(Call& call) {
  const Value x = Slots(call, {"X"})["X"];
  if (const DType stated = dtype_attribute(call, "in_dtype", x.dtype()); stated != x.dtype()) {
    fail(invalid_argument("in_dtype is {}, and X is {}", name_of(stated), name_of(x.dtype())));
  }
  call.define(0, cast(x, dtype_attribute(call, "out_dtype")));
}

void sum_of_list(Call& call) {
  const std::vector<Value> terms = Slots(call, {"X"}).list("X");
  call.ignore("operand_sizes");  // As pd_op.add_n, whose one operand is the list.
  require_one_dtype(terms);
  call.define(0, cast(sum_of(terms), terms.front().dtype()));
}

void scale_and_shift(Call& call) {
  const Value x = Slots(call, {"X"})["X"];
  const double factor = call.real("scale", 1);
  if (std::trunc(factor) != factor) require_float(call, x);
  call.define(0, scaled_and_shifted(call, x, like(widen(x), factor)));
}

// Gradients.

// The inputs of a gradient op, widened, and lined up with Out@GRAD. Each is read only if a formula
// asks for it, so the others may be absent.
class Backward {
 public:
  Backward(Call& call, const Slots& in)
      : call_(call), in_(in), g_(require_float(call, in["Out@GRAD"])) {}

  Value g() const { return widen(g_); }
  Value x() const { return operand("X"); }
  Value y() const { return operand("Y"); }
  Value out() const { return operand("Out"); }
  Value number(double value) const { return like(g(), value); }
  // Not a product with the condition, which would make NaN of an infinite g.
  Value g_where(Primitive comparison, Value a, Value b) const {
    return select(pointwise(comparison, a, b), g(), number(0));
  }
  // A result, in the dtype of the inputs.
  Value rounded(Value gradient) const { return cast(gradient, g_.dtype()); }

 private:
  Value operand(std::string_view name) const {
    require_one_dtype(std::array{g_, in_[name]});
    return widen(broadcast_to(aligned(call_, in_[name], g_.rank()), g_.shape()));
  }

  Call& call_;
  const Slots& in_;
  Value g_;
};

using Derivative = Value (*)(const Backward&);

Value passed(const Backward& b) { return b.g(); }
Value negated(const Backward& b) { return -b.g(); }
Value of_relu(const Backward& b) { return b.g_where(kLt, b.number(0), b.out()); }
Value of_sigmoid(const Backward& b) { return b.g() * b.out() * (b.number(1) - b.out()); }
Value of_tanh(const Backward& b) { return b.g() * (b.number(1) - b.out() * b.out()); }
Value of_sqrt(const Backward& b) { return b.g() / (b.number(2) * b.out()); }
Value of_square(const Backward& b) { return b.g() * (b.number(2) * b.x()); }
Value times_x(const Backward& b) { return b.g() * b.x(); }
Value times_y(const Backward& b) { return b.g() * b.y(); }
Value of_dividend(const Backward& b) { return b.g() / b.y(); }
Value of_divisor(const Backward& b) { return -b.g() * (b.out() / b.y()); }
// A tie gives the whole gradient to Y.
Value where_x_below(const Backward& b) { return b.g_where(kLt, b.x(), b.y()); }
Value where_x_at_least(const Backward& b) { return b.g_where(kLe, b.y(), b.x()); }
Value where_x_above(const Backward& b) { return b.g_where(kLt, b.y(), b.x()); }
Value where_x_at_most(const Backward& b) { return b.g_where(kLe, b.x(), b.y()); }

template <Derivative kOfX>
void unary_grad(Call& call) {
  const Slots in(call, {"X", "Out", "Out@GRAD"});
  const Backward backward(call, in);
  call.define(0, backward.rounded(kOfX(backward)));
}

// The shape of a gradient is its operand's. If that is absent, it is the declared one, or else the
// forward op is taken to have broadcast nothing.
Shape gradient_shape(const Call& call, const Slots& in, int position) {
  if (const std::optional<Value> operand = in.optional(position == 0 ? "X" : "Y")) {
    return operand->shape();
  }
  const Type* declared = call.declared_type(position);
  return declared ? declared->shape : in["Out@GRAD"].shape();
}

template <Derivative kOfX, Derivative kOfY>
void binary_grad(Call& call) {
  const Slots in(call, {"X", "Y", "Out", "Out@GRAD"});
  const Backward backward(call, in);
  call.ignore("axis");
  for (const int position : {0, 1}) {
    if (!call.wants(position)) continue;
    const Value each = (position == 0 ? kOfX : kOfY)(backward);
    call.define(position,
                backward.rounded(sum_to_shape(call, each, gradient_shape(call, in, position))));
  }
}

}  // namespace

std::vector<DialectOp> elementwise_ops() {
  return {
      {"relu", unary<rectified>},
      {"relu_grad", unary_grad<of_relu>},
      {"sigmoid", unary<logistic>},
      {"sigmoid_grad", unary_grad<of_sigmoid>},
      {"tanh", unary<apply<kTanh>>},
      {"tanh_grad", unary_grad<of_tanh>},
      {"sqrt", unary<apply<kSqrt>>},
      {"sqrt_grad", unary_grad<of_sqrt>},
      {"square", unary<square>},
      {"square_grad", unary_grad<of_square>},
      {"elementwise_add", binary<kAdd>},
      {"elementwise_add_grad", binary_grad<passed, passed>},
      {"elementwise_sub", binary<kSub>},
      {"elementwise_sub_grad", binary_grad<passed, negated>},
      {"elementwise_mul", binary<kMul>},
      {"elementwise_mul_grad", binary_grad<times_y, times_x>},
      {"elementwise_div", binary<kDiv>},
      {"elementwise_div_grad", binary_grad<of_dividend, of_divisor>},
      {"elementwise_min", binary<kMin>},
      {"elementwise_min_grad", binary_grad<where_x_below, where_x_at_least>},
      {"elementwise_max", binary<kMax>},
      {"elementwise_max_grad", binary_grad<where_x_above, where_x_at_most>},
      {"abs", unary<apply<kAbs>>},
      {"cast", convert_dtype},
      {"sum", sum_of_list},
      {"scale", scale_and_shift},
  };
}

}  // namespace kfuse::pd
