#include "clients/formats/paddle_program.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "clients/formats/paddle_weights.h"
#include "compiler/source/size_parser.h"
#include "compiler/source/source_graph.h"
#include "support/status.h"

// A member that is missing, or is of another kind, throws; parse_paddle catches that. Keys are
// short: "#" is a kind, "D" its data, "%" a value's number, and "A", "I" and "O" an op's
// attributes, operands and results.
namespace kfuse::formats {
namespace {

using Json = nlohmann::json;

// That of Paddle 3.3.
constexpr int kNewestProgramVersion = 4;

// They say where an op came from or where Paddle would run it, and change no value.
constexpr auto kBookkeeping = std::to_array<std::string_view>(
    {"op_callstack", "persistable", "place", "stop_gradient", "struct_name"});

// An op whose name ends in "_" writes to an operand. These write nothing that a run can see: the
// running statistics, a tensor that was made to be filled, and nothing at all.
constexpr auto kHarmlessWrites =
    std::to_array<std::string_view>({"batch_norm_", "assign_value_", "share_data_"});

const std::string& text_in(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& items_in(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const std::string& kind_of(const Json& json) { return text_in(json.at("#")); }

// Returns null if the op has no attribute of that name.
const Json* find_attribute(const Json& op, std::string_view name) {
  for (const Json& entry : items_in(op.at("A"))) {
    if (entry.contains("N") && text_in(entry.at("N")) == name) return &entry.at("AT").at("D");
  }
  return nullptr;
}

absl::StatusOr<std::string> name_attribute(const Json& op) {
  if (const Json* name = find_attribute(op, "name")) return text_in(*name);
  return invalid_argument("it has no name");
}

double real_in(const Json& attribute) {
  using Limits = std::numeric_limits<double>;
  if (attribute.contains("VD")) {
    const std::string& word = text_in(attribute.at("VD"));
    if (word == "NaN") return Limits::quiet_NaN();
    if (word == "INF") return Limits::infinity();
    if (word == "-INF") return -Limits::infinity();
  }
  return attribute.at("D").get<double>();
}

absl::StatusOr<v1::Attribute> read_item(const Json& source) {
  const std::string& kind = kind_of(source);
  v1::Attribute item;
  if (kind == "0.a_bool") {
    item.set_boolean(source.at("D").get<bool>());
  } else if (kind == "0.a_i32" || kind == "0.a_i64" || kind == "0.a_index") {
    item.set_integer(source.at("D").get<int64_t>());
  } else if (kind == "0.a_f32" || kind == "0.a_f64") {
    item.set_real(real_in(source));
  } else if (kind == "0.a_str") {
    item.set_text(text_in(source.at("D")));
  } else if (kind == "1.a_dtype") {
    const std::string& name = text_in(source.at("D"));
    if (name.starts_with("Undefined")) return item;
    const PaddleDType* element = find_paddle_dtype(&PaddleDType::name, name);
    if (element == nullptr) return unimplemented("the dtype {} is not supported", quote(name));
    item.set_dtype(static_cast<v1::DType>(element->dtype));
  } else {
    return unimplemented("its kind, {}, is not supported", quote(kind));
  }
  return item;
}

absl::StatusOr<v1::Attribute> read_paddle_attribute(const Json& source) {
  const bool holds_numbers = kind_of(source) == "1.a_intarray";
  if (!holds_numbers && kind_of(source) != "0.a_array") return read_item(source);
  v1::Attribute attribute;
  v1::AttributeList& list = *attribute.mutable_list();
  for (const Json& item : items_in(source.at("D"))) {
    if (holds_numbers) {
      list.add_items()->set_integer(item.get<int64_t>());
    } else {
      KFUSE_ASSIGN_OR_RETURN(*list.add_items(), read_item(item));
    }
  }
  return attribute;
}

absl::StatusOr<PaddleType> type_of(const Json& result) {
  const Json& type = result.at("TT");
  if (kind_of(type) != "0.t_dtensor") return unimplemented("it is not a dense tensor");
  const std::string& tag = kind_of(type.at("D").at(0));
  const PaddleDType* element = find_paddle_dtype(&PaddleDType::tag, tag);
  if (element == nullptr) return unimplemented("the element type {} is not supported", quote(tag));
  return PaddleType{element, type.at("D").at(1).get<std::vector<int64_t>>()};
}

// As Paddle prints it. The file has a number for each dialect.
std::string op_name(const Json& op) {
  const std::string& kind = kind_of(op);
  if (kind == "p") return "builtin.parameter";
  if (kind.starts_with("0.")) return "builtin" + kind.substr(1);
  if (kind.starts_with("1.")) return "pd_op" + kind.substr(1);
  return kind;
}

// The layer that made the op, if the file says, and the number of its first result: "/Linear/%7".
std::string node_name(const Json& op) {
  const Json& results = op.at("O");
  const Json* layer = find_attribute(op, "struct_name");
  std::string stem = layer != nullptr ? text_in(*layer) : "";
  if (results.empty()) return stem;
  return fmt::format("{}%{}", stem,
                     (results.is_array() ? results.at(0) : results).at("%").get<int64_t>());
}

class ProgramReader {
 public:
  absl::StatusOr<Model> read(const Json& block, const std::filesystem::path& path) && {
    graph_.set_format_version(kFirstGraphFormat);
    for (const Json& op : items_in(block.at("ops"))) {
      const absl::Status status = add(op);
      if (!status.ok()) return with_context(status, describe_node(node_name(op), op_name(op)));
    }
    for (const std::string& name : parameter_order_) add_input(name, parameters_.at(name));
    graph_.set_unnamed_sizes(!graph_.symbols().empty());
    KFUSE_ASSIGN_OR_RETURN(Weights weights, paddle_weights(parameters_, path));
    return Model{std::move(graph_), std::move(weights)};
  }

 private:
  // One of Paddle's values is a tensor or a list of them. The graph has only tensors.
  using Tensors = std::vector<std::string>;

  absl::Status add(const Json& op) {
    const std::string name = op_name(op);
    if (op.contains("regions")) return unimplemented("control flow is not supported");
    if (name == "builtin.parameter") return add_parameter(op);
    if (name == "builtin.combine") return pack(op);
    if (name == "builtin.split" || name == "builtin.slice") return unpack(op);
    if (name == "pd_op.data") return add_data(op);
    if (name == "pd_op.fetch") return add_fetch(op);
    if (!name.starts_with("pd_op.")) return unimplemented("the op is unknown to kfuse");
    // This check is not left to the server, which drops a node whose results are not read.
    if (name.ends_with('_') && std::ranges::count(kHarmlessWrites, kind_of(op).substr(2)) == 0) {
      return unimplemented("writing to a tensor in place is not supported");
    }
    return add_node(op);
  }

  static int64_t number_of(const Json& value) { return value.at("%").get<int64_t>(); }

  // An operand that is absent is one tensor with no name.
  absl::StatusOr<Tensors> tensors_of(const Json& operand) const {
    if (number_of(operand) == 0) return Tensors{""};
    const auto found = values_.find(number_of(operand));
    if (found != values_.end()) return found->second;
    return invalid_argument("its operand %{} is undefined, or was overwritten", number_of(operand));
  }

  absl::StatusOr<std::string> tensor_of(const Json& operand) const {
    KFUSE_ASSIGN_OR_RETURN(const Tensors tensors, tensors_of(operand));
    if (tensors.size() == 1) return tensors.front();
    return invalid_argument("its operand %{} is a list, not a tensor", number_of(operand));
  }

  void add_input(const std::string& name, const PaddleType& type) {
    v1::Input& input = *graph_.add_inputs();
    input.set_name(name);
    input.mutable_type()->set_dtype(static_cast<v1::DType>(type.element->dtype));
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const int64_t size = type.shape[axis];
      input.mutable_type()->add_shape(size >= 0 ? std::to_string(size) : add_symbol(name, axis));
    }
  }

  // The symbol is never 0, which a reshape would take to mean "as it is".
  std::string add_symbol(const std::string& input, size_t axis) {
    v1::Symbol& symbol = *graph_.add_symbols();
    symbol.set_name(is_symbol_name(input) ? fmt::format("{}_dim{}", input, axis)
                                          : fmt::format("dim{}", graph_.symbols_size() - 1));
    symbol.set_min(1);
    return symbol.name();
  }

  absl::Status add_data(const Json& op) {
    KFUSE_ASSIGN_OR_RETURN(const std::string name, name_attribute(op));
    KFUSE_ASSIGN_OR_RETURN(const PaddleType type, type_of(op.at("O").at(0)));
    add_input(name, type);
    values_[number_of(op.at("O").at(0))] = {name};
    return absl::OkStatus();
  }

  absl::Status add_parameter(const Json& op) {
    const std::string& name = text_in(op.at("A").at(3));
    KFUSE_ASSIGN_OR_RETURN(PaddleType type, type_of(op.at("O")));
    if (parameters_.emplace(name, std::move(type)).second) parameter_order_.push_back(name);
    values_[number_of(op.at("O"))] = {name};
    return absl::OkStatus();
  }

  absl::Status add_fetch(const Json& op) {
    KFUSE_ASSIGN_OR_RETURN(const std::string name, name_attribute(op));
    KFUSE_ASSIGN_OR_RETURN(const std::string value, tensor_of(op.at("I").at(0)));
    const Json* position = find_attribute(op, "col");
    if (position == nullptr || position->get<int64_t>() != graph_.outputs_size()) {
      return unimplemented("the outputs are not in their order");
    }
    graph_.add_outputs()->set_name(name);
    if (name == value) return absl::OkStatus();  // An input, which keeps its name.
    v1::Node& node = *graph_.add_nodes();
    node.set_op("pd_op.assign");
    node.add_inputs(value);
    node.add_outputs(name);
    return absl::OkStatus();
  }

  absl::Status pack(const Json& op) {
    Tensors list;
    for (const Json& operand : items_in(op.at("I"))) {
      KFUSE_ASSIGN_OR_RETURN(list.emplace_back(), tensor_of(operand));
    }
    values_[number_of(op.at("O").at(0))] = std::move(list);
    return absl::OkStatus();
  }

  // Gives all of a list's tensors, or the one at an index.
  absl::Status unpack(const Json& op) {
    KFUSE_ASSIGN_OR_RETURN(const Tensors list, tensors_of(op.at("I").at(0)));
    const Json* index = find_attribute(op, "index");
    size_t position = index != nullptr ? index->get<size_t>() : 0;
    for (const Json& result : items_in(op.at("O"))) {
      if (position >= list.size()) return invalid_argument("its list has no item {}", position);
      values_[number_of(result)] = {list[position++]};
    }
    return absl::OkStatus();
  }

  absl::Status add_operands(const Json& op, v1::Node& node) const {
    v1::Attribute counts;
    bool has_list = false;
    for (const Json& operand : items_in(op.at("I"))) {
      KFUSE_ASSIGN_OR_RETURN(const Tensors tensors, tensors_of(operand));
      node.mutable_inputs()->Add(tensors.begin(), tensors.end());
      counts.mutable_list()->add_items()->set_integer(std::ssize(tensors));
      has_list |= tensors.size() != 1;
    }
    if (has_list) (*node.mutable_attributes())["operand_sizes"] = std::move(counts);
    return absl::OkStatus();
  }

  void add_results(const Json& op, v1::Node& node) {
    for (const Json& result : items_in(op.at("O"))) {
      const Json& type = result.at("TT");
      Tensors tensors(kind_of(type) == "0.t_vec" ? type.at("D").size() : 1);
      for (size_t k = 0; k < tensors.size(); ++k) {
        node.add_outputs(tensors[k] = fmt::format("%{}.{}", number_of(result), k));
      }
      values_[number_of(result)] = std::move(tensors);
    }
  }

  absl::Status add_node(const Json& op) {
    v1::Node& node = *graph_.add_nodes();
    node.set_name(node_name(op));
    node.set_op(op_name(op));
    KFUSE_RETURN_IF_ERROR(add_operands(op, node));
    if (node.op() == "pd_op.assign_value_") values_.erase(number_of(op.at("I").at(0)));
    add_results(op, node);
    for (const Json& entry : items_in(op.at("A"))) {
      const std::string& name = text_in(entry.at("N"));
      if (std::ranges::count(kBookkeeping, name) != 0) continue;
      absl::StatusOr<v1::Attribute> attribute = read_paddle_attribute(entry.at("AT"));
      if (!attribute.ok()) return with_context(attribute.status(), "attribute " + quote(name));
      (*node.mutable_attributes())[name] = *std::move(attribute);
    }
    return absl::OkStatus();
  }

  v1::Graph graph_;
  absl::flat_hash_map<int64_t, Tensors> values_;  // By Paddle's number.
  std::map<std::string, PaddleType> parameters_;
  std::vector<std::string> parameter_order_;  // The file's, so that their names do not enter a key.
};

absl::StatusOr<Model> read_program(const Json& file, const std::filesystem::path& path) {
  const Json& header = file.at("base_code");
  if (text_in(header.at("magic")) != "pir") return invalid_argument("it is not a Paddle program");
  if (const auto version = header.at("version").get<int64_t>(); version > kNewestProgramVersion) {
    return unimplemented("it is a Paddle program of version {}, and kfuse reads up to {}", version,
                         kNewestProgramVersion);
  }
  return ProgramReader().read(file.at("program").at("regions").at(0).at("blocks").at(0), path);
}

}  // namespace

// Paddle sorts its keys, and other tools keep their order. No key of a native graph is either.
bool is_paddle_program(std::string_view json) {
  const std::string_view first_key = json.substr(std::min(json.find('"'), json.size()));
  return first_key.starts_with(R"("base_code")") || first_key.starts_with(R"("program")");
}

absl::StatusOr<Model> parse_paddle(std::string_view json, const std::filesystem::path& path) {
  try {
    return read_program(Json::parse(json), path);
  } catch (const Json::exception& error) {
    return data_loss("it is not a whole Paddle program: {}", quote(error.what()));
  }
}

}  // namespace kfuse::formats
