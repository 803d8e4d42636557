#include "clients/runtime/host_program.h"

#include <algorithm>

#include "compiler/reference/evaluate.h"
#include "kfuse/v1/plan.pb.h"
#include "support/status.h"

namespace kfuse {
namespace {

template <typename Item>
absl::StatusOr<Item> item_at(const std::vector<Item>& items, uint32_t position,
                             std::string_view noun) {
  if (position < items.size()) return items[position];
  return invalid_argument("there is no earlier {} {}", noun, position);
}

absl::StatusOr<Primitive> primitive_named(const std::string& name) {
  const auto found = std::ranges::find(all_primitives(), name, &PrimitiveInfo::name);
  if (found != all_primitives().end()) return found->primitive;
  return unimplemented("the op {} is unknown to this version of kfuse", quote(name));
}

class HostReader {
 public:
  absl::Status read(const v1::Host& message) {
    for (const v1::Size& size : message.sizes()) {
      KFUSE_ASSIGN_OR_RETURN(Expr value, read_size(size));
      sizes_.push_back(std::move(value));
    }
    for (const v1::Host::Node& node : message.nodes()) {
      KFUSE_RETURN_IF_ERROR(with_context(read_node(node), fmt::format("node {}", nodes_.size())));
    }
    if (input_count_ != message.operands_size() ||
        message.outputs_size() != message.results_size()) {
      return invalid_argument("its inputs and outputs are not its operands and results");
    }
    for (const uint32_t output : message.outputs()) {
      KFUSE_ASSIGN_OR_RETURN(const NodeId id, item_at(nodes_, output, "node"));
      graph.outputs.push_back({id});
    }
    return absl::OkStatus();
  }

  Graph graph;
  std::optional<int> last_symbol;

 private:
  // Ranges serve only to simplify, and that has been done.
  absl::StatusOr<Expr> read_size(const v1::Size& size) {
    const auto binary = [&](const v1::Size::Operands& operands,
                            const auto& combine) -> absl::StatusOr<Expr> {
      KFUSE_ASSIGN_OR_RETURN(const Expr left, item_at(sizes_, operands.left(), "size"));
      KFUSE_ASSIGN_OR_RETURN(const Expr right, item_at(sizes_, operands.right(), "size"));
      return combine(left, right);
    };
    switch (size.value_case()) {
      case v1::Size::kConstant: return Expr(size.constant());
      case v1::Size::kAdd: return binary(size.add(), std::plus());
      case v1::Size::kMultiply: return binary(size.multiply(), std::multiplies());
      case v1::Size::kFloorDivide: return binary(size.floor_divide(), floor_div);
      case v1::Size::kModulo: return binary(size.modulo(), mod);
      case v1::Size::kMin: return binary(size.min(), min);
      case v1::Size::kMax: return binary(size.max(), max);
      case v1::Size::kSymbol: {
        const auto id = static_cast<int>(std::min<uint32_t>(size.symbol(), INT32_MAX));
        last_symbol = std::max(last_symbol.value_or(0), id);
        return Expr::symbol(id, {0, kMaxElements});
      }
      case v1::Size::kCoordinate:
        if (size.coordinate() >= kFirstSubscript + kMaxRank) break;
        return Expr::variable(static_cast<int>(size.coordinate()), kMaxElements);
      case v1::Size::VALUE_NOT_SET: break;
    }
    return invalid_argument("size {} has no value", sizes_.size());
  }

  absl::StatusOr<Shape> read_sizes(const google::protobuf::RepeatedField<uint32_t>& ids) const {
    Shape sizes;
    for (const uint32_t id : ids) {
      KFUSE_ASSIGN_OR_RETURN(sizes.emplace_back(), item_at(sizes_, id, "size"));
    }
    return sizes;
  }

  absl::Status read_node(const v1::Host::Node& message) {
    const std::optional<DType> dtype = dtype_from_number(message.dtype());
    if (!dtype || dtype == DType::kOpaque) return invalid_argument("it has no dtype");
    Node node{.type = {*dtype}};
    KFUSE_ASSIGN_OR_RETURN(node.type.shape, read_sizes(message.shape()));
    KFUSE_RETURN_IF_ERROR(check_shape(node.type.shape));
    for (const uint32_t operand : message.operands()) {
      KFUSE_ASSIGN_OR_RETURN(node.operands.emplace_back(), item_at(nodes_, operand, "node"));
    }
    KFUSE_ASSIGN_OR_RETURN(const Shape arguments, read_sizes(message.arguments()));
    KFUSE_ASSIGN_OR_RETURN(node.op, read_op(message, node, arguments));
    nodes_.push_back(graph.size());
    graph.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::StatusOr<Op> read_op(const v1::Host::Node& message, const Node& node,
                             const Shape& arguments) {
    const std::string& name = message.op();
    const auto operands = std::ssize(node.operands);
    const auto count = std::ssize(arguments);
    const int rank = operands > 0 ? graph[node.operands[0]].type.rank() : 0;
    const auto provided = [&](bool fits, Op op) -> absl::StatusOr<Op> {
      if (fits) return op;
      return invalid_argument("its operands or arguments do not fit {}", quote(name));
    };
    Axes axes;
    for (const Expr& argument : arguments) {
      const int64_t axis = argument.constant().value_or(-1);
      if (axis >= 0 && axis < rank) axes.push_back(static_cast<int>(axis));
    }
    const bool are_axes = count > 0 && std::ssize(axes) == count;

    if (name == "input") {
      const int position = input_count_++;
      return provided(position == graph.size(), op::Input{position});
    }
    if (name == "fill" || name == "constant") return read_table(message, node.type);
    if (name == "index") return provided(count == 1, op::Index{count == 1 ? arguments[0] : 0});
    if (name == "view") return provided(operands == 1 && count == rank, op::View{arguments});
    if (name == "gather" || name == "scatter") {
      const auto* split = arguments.begin() + std::min<int64_t>(rank, count);
      const IndexMap map(arguments.begin(), split);
      const Shape bounds(split, arguments.end());
      const auto fits = [&](int values) {
        return count >= rank && count - rank == operands - values;
      };
      if (name == "gather") return provided(count > rank && fits(1), op::Gather{map, bounds});
      KFUSE_ASSIGN_OR_RETURN(const Primitive combiner, primitive_named(message.combiner()));
      return provided(fits(2), op::Scatter{combiner, map, bounds});
    }
    if (name == "concat") return provided(are_axes, op::Concat{are_axes ? axes[0] : 0});
    if (name == "reduce" || name == "scan") {
      KFUSE_ASSIGN_OR_RETURN(const Primitive combiner, primitive_named(message.combiner()));
      if (name == "reduce") return provided(are_axes, op::Reduce{combiner, axes});
      return provided(are_axes, op::Scan{combiner, are_axes ? axes[0] : 0});
    }
    if (name == "product") {
      return provided(operands == 2 && rank >= 2,
                      op::Contraction{std::make_shared<const ContractionSpec>()});
    }
    if (name == "convolution") {
      return provided(operands == 2 && count == 1 + 4 * (rank - 2), read_convolution(arguments));
    }
    KFUSE_ASSIGN_OR_RETURN(const Primitive primitive, primitive_named(name));
    return provided(operands == info(primitive).arity, op::Pointwise{primitive});
  }

  static absl::StatusOr<Op> read_table(const v1::Host::Node& message, const Type& type) {
    const bool is_fill = message.op() == "fill";
    Tensor table{type.dtype, {}, message.data()};
    for (const Expr& size : is_fill ? Shape() : type.shape) {
      table.shape.push_back(size.constant().value_or(0));
    }
    if (std::ssize(table.bytes) != table.element_count() * bytes_of(type.dtype)) {
      return invalid_argument("its data does not fit its type");
    }
    if (is_fill) return op::Fill{table.at(0)};
    return op::Constant{std::make_shared<const Tensor>(std::move(table))};
  }

  static Op read_convolution(const Shape& arguments) {
    const auto number = [&](size_t k) { return arguments[k].constant().value_or(1); };
    Convolution convolution{.groups = arguments.empty() ? 1 : number(0)};
    for (size_t k = 1; k + 4 <= arguments.size(); k += 4) {
      convolution.axes.push_back({number(k), number(k + 1), arguments[k + 2], arguments[k + 3]});
    }
    return op::Contraction{
        std::make_shared<const ContractionSpec>(ContractionSpec{std::move(convolution)})};
  }

  std::vector<Expr> sizes_;
  std::vector<NodeId> nodes_;  // By position in the message.
  int input_count_ = 0;
};

}  // namespace

namespace runtime {

absl::StatusOr<std::shared_ptr<const HostProgram>> HostProgram::read(const v1::Host& message) {
  HostReader reader;
  KFUSE_RETURN_IF_ERROR(reader.read(message));
  return std::make_shared<const HostProgram>(std::make_shared<const Graph>(std::move(reader.graph)),
                                             reader.last_symbol);
}

absl::StatusOr<std::vector<Tensor>> HostProgram::evaluate(std::span<const Tensor> operands,
                                                          std::span<const int64_t> symbols) const {
  return evaluate_graph(*graph_, operands, symbols);
}

}  // namespace runtime
}  // namespace kfuse
