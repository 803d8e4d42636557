#include "compiler/schedule/code.h"

#include "support/overloaded.h"

namespace kfuse::code {
namespace {

using Kind = Expression::Kind;

template <typename... Operands>
Expression node(Kind kind, const char* text, Operands... operands) {
  Expression::Node made{.kind = kind, .text = text};
  (made.operands.push_back(std::move(operands)), ...);
  return Expression(std::move(made));
}

Expression infix(Expression a, const char* sign, Expression b) {
  return node(Kind::kOperator, sign, std::move(a), std::move(b));
}

void for_each_part(const Expression& whole, absl::FunctionRef<void(const Expression&)> visit) {
  visit(whole);
  for (const Expression& operand : whole->operands) for_each_part(operand, visit);
}

}  // namespace

Expression::Expression(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
Expression::Expression(std::string name)
    : Expression(Node{.kind = Kind::kName, .text = std::move(name)}) {}
Expression::Expression(int number)
    : Expression(Node{.kind = Kind::kNumber, .text = std::to_string(number)}) {}

Expression Expression::with(Kind kind, List arguments) const {
  arguments.insert(arguments.begin(), *this);
  return Expression(Node{kind, std::move(arguments)});
}

Expression Expression::operator[](Expression index) const {
  return node(Kind::kElement, "", *this, std::move(index));
}

Expression Expression::member(const char* name) const { return node(Kind::kMember, name, *this); }
Expression Expression::scope(const char* name) const { return node(Kind::kScope, name, *this); }

Expression literal(Scalar value) {
  return Expression(Expression::Node{.kind = Kind::kLiteral, .literal = value});
}

Expression index(Expr value, std::shared_ptr<const Bindings> bindings) {
  return Expression(Expression::Node{
      .kind = Kind::kIndex, .index = std::move(value), .bindings = std::move(bindings)});
}

Expression is_nonnegative(const Expr& value, const std::shared_ptr<const Bindings>& bindings) {
  const Expr varying = value - value.constant_term();
  if (value.terms().empty() || value.terms().front().coefficient > 0) {
    return index(varying, bindings) >= index(-value.constant_term());
  }
  return infix(index(-varying, bindings), "<=", index(value.constant_term()));
}

Expression argument(Expr symbol) {
  return Expression(Expression::Node{.kind = Kind::kArgument, .index = std::move(symbol)});
}

Expression buffer(int position, bool is_written) {
  return Expression(
      Expression::Node{.kind = Kind::kBuffer, .is_written = is_written, .buffer = position});
}

Expression compute(Primitive primitive, DType dtype, DType operand_dtype,
                   Expression::List operands) {
  return Expression(Expression::Node{.kind = Kind::kPrimitive,
                                     .operands = std::move(operands),
                                     .primitive = primitive,
                                     .dtype = dtype,
                                     .operand_dtype = operand_dtype});
}

Expression address_of(Expression element) { return node(Kind::kAddress, "", std::move(element)); }

Expression pointer_to(Expression type, bool is_written) {
  return node(Kind::kPointer, is_written ? "" : "const ", std::move(type));
}

Expression choice(Expression condition, Expression if_true, Expression if_false) {
  return node(Kind::kChoice, "", std::move(condition), std::move(if_true), std::move(if_false));
}

Expression combiner(Expression type, Expression result) {
  return node(Kind::kCombiner, "", std::move(type), std::move(result));
}

Expression operator+(Expression a, Expression b) { return infix(std::move(a), "+", std::move(b)); }
Expression operator-(Expression a, Expression b) { return infix(std::move(a), "-", std::move(b)); }
Expression operator*(Expression a, Expression b) { return infix(std::move(a), "*", std::move(b)); }
Expression operator/(Expression a, Expression b) { return infix(std::move(a), "/", std::move(b)); }
Expression operator%(Expression a, Expression b) { return infix(std::move(a), "%", std::move(b)); }
Expression operator<(Expression a, Expression b) { return infix(std::move(a), "<", std::move(b)); }
Expression operator>=(Expression a, Expression b) {
  return infix(std::move(a), ">=", std::move(b));
}
Expression equal(Expression a, Expression b) { return infix(std::move(a), "==", std::move(b)); }
Expression either(Expression a, Expression b) { return infix(std::move(a), "||", std::move(b)); }

Expression all_of(const Condition& condition) {
  Expression all = condition.front();
  for (const Expression& term : std::span(condition).subspan(1)) all = infix(all, "&&", term);
  return all;
}

Block& operator+=(Block& block, Statement statement) {
  block.push_back(std::move(statement));
  return block;
}

Block& operator+=(Block& block, Block more) {
  if (block.empty()) return block = std::move(more);
  block.insert(block.end(), std::move_iterator(more.begin()), std::move_iterator(more.end()));
  return block;
}

Declaration constant(Expression type, std::string name, Expression value) {
  return {Declaration::Kind::kConstant, std::move(type), std::move(name), std::move(value)};
}

Declaration variable(Expression type, std::string name, std::optional<Expression> value) {
  return {Declaration::Kind::kVariable, std::move(type), std::move(name), std::move(value)};
}

Block only_where(const Condition& condition, Block body) {
  if (condition.empty() || body.empty()) return body;
  return sequence(Branch{all_of(condition), std::move(body)});
}

Block scoped(Block body) { return body.empty() ? Block() : sequence(Scope{std::move(body)}); }

Block unrolled(std::string counter, int count, Block body) {
  if (body.empty()) return body;
  Expression condition = Expression(counter) < count;
  return sequence(Loop{"int", std::move(counter), 0, std::move(condition), 1, std::move(body),
                       Loop::Unrolling::kWhole});
}

void for_each_expression(const Block& block, absl::FunctionRef<void(const Expression&)> visit) {
  const auto walk = [&](const auto&... expressions) { (for_each_part(expressions, visit), ...); };
  const Overloaded walk_statement{
      [&](const Declaration& x) { x.value ? walk(x.type, *x.value) : walk(x.type); },
      [&](const TypeAlias& x) { walk(x.type); },
      [&](const Assignment& x) { walk(x.target, x.value); },
      [&](const Effect& x) { walk(x.call); },
      [&](const Loop& x) {
        walk(x.first, x.condition, x.step);
        for_each_expression(x.body, visit);
      },
      [&](const Branch& x) {
        walk(x.condition);
        for_each_expression(x.body, visit);
        for_each_expression(x.otherwise, visit);
      },
      [&](const Scope& x) { for_each_expression(x.body, visit); },
      [](Barrier) {},
      [](const Comment&) {}};
  for (const Statement& statement : block) std::visit(walk_statement, statement.kind());
}

}  // namespace kfuse::code
