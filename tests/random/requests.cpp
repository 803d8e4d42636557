#include "tests/random/requests.h"

#include <fmt/format.h>

#include <set>

namespace kfuse::testing {
namespace {

class RequestDrawer {
 public:
  explicit RequestDrawer(Choices& choices) : choices_(choices) {}

  v1::Graph draw() && {
    if (choices_.one_in(2)) (*graph_.mutable_dialect_versions())["onnx"] = 11 + choices_.below(9);
    for (int k = choices_.below(3); k >= 0; --k) {
      v1::Symbol& symbol = *graph_.add_symbols();
      symbol.set_name(fmt::format("n{}", graph_.symbols_size() - 1));
      symbol.set_min(k);
      symbol.set_max(64 << choices_.below(4));
    }
    for (int k = choices_.below(3); k >= 0; --k) {
      v1::Input& input = *graph_.add_inputs();
      input.set_name(new_name());
      draw_type(*input.mutable_type());
      input.set_alignment(choices_.pick({0, 8}));
    }
    for (int k = choices_.below(4); k > 0; --k) draw_constant(*graph_.add_constants(), k);
    for (int k = choices_.below(8); k >= 0; --k) draw_node(*graph_.add_nodes());
    for (const std::string& name : unread_) {
      v1::Output& output = *graph_.add_outputs();
      output.set_name(name);
      if (choices_.one_in(3)) output.add_strides(some_size());
    }
    if (choices_.one_in(2)) graph_.mutable_outputs(0)->set_overwrites("v0");
    return std::move(graph_);
  }

 private:
  std::string new_name() {
    return *unread_.insert(names_.emplace_back(fmt::format("v{}", names_.size()))).first;
  }

  std::string symbolic_size() {
    const std::string symbol = choices_.pick(graph_.symbols()).name();
    const char* form = choices_.pick({"{} + 2", "{} * 3", "({} + 1) // 2", "{} % 5 + 2"});
    return fmt::format(fmt::runtime(form), symbol);
  }
  std::string some_size() {
    return choices_.one_in(2) ? symbolic_size() : std::to_string(2 + choices_.below(8));
  }
  v1::DType some_dtype() { return choices_.pick({v1::F32, v1::BF16, v1::I8, v1::I64, v1::BOOL}); }

  void draw_type(v1::TensorType& type) {
    type.set_dtype(some_dtype());
    const bool is_strided = choices_.one_in(3);
    for (int axis = choices_.below(4); axis > 0; --axis) {
      type.add_shape(some_size());
      if (is_strided) type.add_strides(std::to_string(10 + choices_.below(90)));
    }
  }

  // No two have the same count.
  void draw_constant(v1::Constant& constant, int count) {
    constant.set_name(new_name());
    constant.add_shape(count);
    if (choices_.one_in(2)) constant.add_shape(1);
    constant.set_dtype(choices_.pick({v1::F32, v1::I32, v1::U8}));
    for (int k = 0; k < count; ++k) {
      if (constant.dtype() == v1::F32) constant.add_reals(choices_.pick({0.0, -0.0, 0.5, -3.0}));
      if (constant.dtype() == v1::I32) constant.add_integers(choices_.below(9) - 4);
      if (constant.dtype() == v1::U8)
        constant.mutable_data()->push_back(choices_.pick({'a', '\0'}));
    }
  }

  void draw_scalar(v1::Scalar& scalar) {
    scalar.set_dtype(some_dtype());
    scalar.set_is_tensor(choices_.one_in(2));
    for (int k = scalar.dtype() == v1::I64 ? 2 : 1; k > 0; --k) scalar.add_words(some_size());
  }

  void draw_attribute(v1::Attribute& attribute, const v1::Node& node) {
    switch (choices_.below(10)) {
      case 0: return;
      case 1: return attribute.set_boolean(choices_.one_in(2));
      case 2: return attribute.set_integer(choices_.below(5) - 2);
      case 3: return attribute.set_real(choices_.pick({0.0, -0.0, 1.0, 1e-5}));
      case 4: return attribute.set_text(choices_.pick({"", "mean", "v0"}));
      case 5: return attribute.set_dtype(some_dtype());
      case 6: return attribute.set_size(symbolic_size());
      case 7: return attribute.set_input(choices_.below(node.inputs_size()));
      case 8: return draw_scalar(*attribute.mutable_scalar());
      default: break;
    }
    v1::AttributeList& list = *attribute.mutable_list();
    for (int k = choices_.below(3); k > 0; --k) draw_attribute(*list.add_items(), node);
  }

  void draw_node(v1::Node& node) {
    node.set_op(choices_.pick({"my.Op", "my.Other"}));
    for (int k = choices_.below(3); k >= 0; --k) {
      node.add_inputs(choices_.pick(names_));
      unread_.erase(*node.inputs().rbegin());
    }
    if (choices_.one_in(5)) {
      node.add_inputs("");
    } else {
      for (int k = choices_.below(3); k > 0; --k) {
        draw_attribute((*node.mutable_attributes())[k == 1 ? "axis" : "mode"], node);
      }
    }
    const bool declares = choices_.one_in(2);
    for (int k = choices_.pick({1, 1, 2}); k > 0; --k) {
      node.add_outputs(new_name());
      if (declares) draw_type(*node.add_result_types());
    }
    node.set_external(declares && choices_.one_in(3));
    node.set_has_effects(declares && choices_.one_in(3));
    node.set_as_written(choices_.one_in(3));
  }

  Choices& choices_;
  v1::Graph graph_;
  std::vector<std::string> names_;
  std::set<std::string> unread_;
};

}  // namespace

v1::Graph draw_request(Choices& choices) { return RequestDrawer(choices).draw(); }

}  // namespace kfuse::testing
