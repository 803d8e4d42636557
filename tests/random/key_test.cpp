// The hash that a plan's key is made of follows a random request's meaning, and nothing else.

#include <google/protobuf/descriptor.h>

#include <set>

#include "compiler/source/source_graph.h"
#include "tests/messages.h"
#include "tests/random/requests.h"
#include "tests/testing.h"

namespace kfuse::testing {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kRequests = 300;

std::string key_of(const v1::Graph& graph) {
  return canonical_hash(value_of(read_graph(graph))).hex();
}

void collect_fields(const google::protobuf::Descriptor& type, std::set<std::string>& names) {
  for (int k = 0; k < type.field_count(); ++k) {
    const Field& field = *type.field(k);
    if (names.emplace(field.full_name()).second && field.message_type() != nullptr) {
      collect_fields(*field.message_type(), names);
    }
  }
}

// Deals the values' names out again, and gives the symbols and the nodes others.
void rename(v1::Graph& graph, Choices& choices) {
  const std::vector<int64_t> dealt = choices.permutation(40);
  const auto value = [&](std::string& name) {
    if (!name.empty()) name = fmt::format("v{}", dealt.at(std::stoi(name.substr(1))));
  };
  const auto size = [&](std::string& text) {
    if (const size_t at = text.find('n'); at != std::string::npos) {
      text.replace(at, 2, fmt::format("size_{}", dealt[text[at + 1] - '0']));
    }
  };
  for (Message* message : messages_within(graph)) {
    if (auto* x = dynamic_cast<v1::Symbol*>(message)) size(*x->mutable_name());
    if (auto* x = dynamic_cast<v1::Input*>(message)) value(*x->mutable_name());
    if (auto* x = dynamic_cast<v1::Constant*>(message)) value(*x->mutable_name());
    if (auto* x = dynamic_cast<v1::TensorType*>(message))
      std::ranges::for_each(*x->mutable_shape(), size);
    if (auto* x = dynamic_cast<v1::Attribute*>(message); x && x->has_size())
      size(*x->mutable_size());
    if (auto* x = dynamic_cast<v1::Scalar*>(message))
      std::ranges::for_each(*x->mutable_words(), size);
    if (auto* x = dynamic_cast<v1::Node*>(message)) {
      x->set_name(choices.pick({"", "a node", "v0"}));
      std::ranges::for_each(*x->mutable_inputs(), value);
      std::ranges::for_each(*x->mutable_outputs(), value);
    }
    if (auto* x = dynamic_cast<v1::Output*>(message)) {
      value(*x->mutable_name());
      value(*x->mutable_overwrites());
      std::ranges::for_each(*x->mutable_strides(), size);
    }
  }
}

void add_dead_code(v1::Graph& graph, Choices& choices) {
  v1::Constant& constant = *graph.add_constants();
  constant.set_name("unused");
  constant.set_dtype(v1::I8);
  constant.add_integers(1);
  v1::Node node;
  node.add_inputs("unused");
  node.add_inputs(choices.pick(graph.outputs()).name());
  node.add_outputs("dead");
  *graph.add_nodes() = node;
}

// Nodes with effects keep their order among themselves.
void reorder(v1::Graph& graph, Choices& choices) {
  const v1::Graph old = graph;
  const std::vector<int64_t> constants = choices.permutation(old.constants_size());
  for (int k = 0; k < old.constants_size(); ++k)
    *graph.mutable_constants(k) = old.constants(constants[k]);
  const std::vector<int64_t> nodes = choices.permutation(old.nodes_size());
  int effect = 0;
  for (int k = 0; k < old.nodes_size(); ++k) {
    const bool has_effects = old.nodes(nodes[k]).has_effects();
    while (has_effects && !old.nodes(effect).has_effects()) ++effect;
    *graph.mutable_nodes(k) = old.nodes(has_effects ? effect++ : nodes[k]);
  }
}

TEST_CASE("renaming, reordering and dead code keep a random request's key") {
  for (int seed = 0; seed < kRequests; ++seed) {
    Choices choices(seed);
    const v1::Graph graph = draw_request(choices);
    v1::Graph other = graph;
    rename(other, choices);
    add_dead_code(other, choices);
    reorder(other, choices);
    if (key_of(other) == key_of(graph)) continue;
    FAIL("seed " << seed << "\n" << graph.DebugString() << "became\n" << other.DebugString());
  }
}

std::string changed(std::string text, Choices& choices) {
  if (text.empty()) return choices.pick({"7001", "v0"});
  if (choices.one_in(2)) return text + "7001";
  text.back() ^= 1;  // As from one value's name to another's.
  return text;
}

// Changes a field's value, or one of its values, or their number or order.
void change(Message& message, const Field* field, Choices& choices) {
  const auto& access = *message.GetReflection();
  const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
  const int at = count > 0 ? choices.below(count) : 0;
  if (count > 0 && (field->message_type() != nullptr || choices.one_in(3))) {
    return at == 0 ? access.RemoveLast(&message, field)
                   : access.SwapElements(&message, field, 0, at);
  }
  const auto step = [&](auto number) { return choices.one_in(2) ? number * 2 : number + 1; };
  const auto negated = [&](double number) { return choices.one_in(2) ? -number : number + 1; };
  const auto respelled = [&](std::string text) { return changed(std::move(text), choices); };
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CHANGE(Type, how)                                                                        \
  if (!field->is_repeated())                                                                     \
    return access.Set##Type(&message, field, how(access.Get##Type(message, field)));             \
  if (count == 0)                                                                                \
    return access.Add##Type(&message, field, how(decltype(access.Get##Type(message, field)){})); \
  return access.SetRepeated##Type(&message, field, at,                                           \
                                  how(access.GetRepeated##Type(message, field, at)))
  switch (field->cpp_type()) {
    case Field::CPPTYPE_INT64: CHANGE(Int64, step);
    case Field::CPPTYPE_UINT32: CHANGE(UInt32, step);
    case Field::CPPTYPE_ENUM: CHANGE(EnumValue, step);
    case Field::CPPTYPE_DOUBLE: CHANGE(Double, negated);
    case Field::CPPTYPE_BOOL: CHANGE(Bool, std::logical_not());
    case Field::CPPTYPE_STRING: CHANGE(String, respelled);
    case Field::CPPTYPE_MESSAGE:
      if (field->is_repeated()) return;
      if (access.HasField(message, field)) return access.ClearField(&message, field);
      access.MutableMessage(&message, field);
      return;
    default: FAIL("this test cannot change " << field->full_name());
  }
#undef CHANGE
}

// The test above changes these, in ways that keep the meaning. Most changes of a hint keep it too.
const std::set<std::string> kFieldsWithoutMeaning = {
    "kfuse.v1.Graph.format_version", "kfuse.v1.Graph.constants", "kfuse.v1.Graph.nodes",
    "kfuse.v1.Symbol.name",          "kfuse.v1.Symbol.hint",     "kfuse.v1.Input.name",
    "kfuse.v1.Constant.name",        "kfuse.v1.Node.name"};

bool may_keep_meaning(const Message& message, const Field& field) {
  const auto* node = dynamic_cast<const v1::Node*>(&message);
  return kFieldsWithoutMeaning.contains(std::string(field.full_name())) ||
         (node != nullptr && node->has_effects() && field.name() == "external");
}

TEST_CASE("a change to any other field alters a random request's key") {
  std::set<std::string> unseen;
  collect_fields(*v1::Graph::descriptor(), unseen);
  for (const std::string& name : kFieldsWithoutMeaning) REQUIRE(unseen.erase(name) == 1);
  for (int seed = 0; seed < kRequests; ++seed) {
    Choices choices(seed);
    v1::Graph graph = draw_request(choices);
    // Reading one of two equal nodes in place of the other would be no change.
    for (v1::Node& node : *graph.mutable_nodes()) *node.mutable_op() += node.outputs(0) + ".x";
    const std::string key = key_of(graph);
    for (int attempt = 0; attempt < 60; ++attempt) {
      v1::Graph other = graph;
      const std::vector<Message*> all = messages_within(other);
      Message& message = *choices.pick(all);
      const Field* field =
          message.GetDescriptor()->field(choices.below(message.GetDescriptor()->field_count()));
      if (may_keep_meaning(message, *field)) continue;
      change(message, field, choices);
      const absl::StatusOr<SourceGraph> read = read_graph(other);
      if (!read.ok()) continue;
      if (canonical_hash(*read).hex() != key) {
        unseen.erase(std::string(field->full_name()));
      } else if (other.DebugString() != graph.DebugString()) {
        FAIL("seed " << seed << ", " << field->full_name() << "\n"
                     << graph.DebugString() << "became\n"
                     << other.DebugString());
      }
    }
  }
  // No type is valid without its dtype, but each of its fields was changed.
  unseen.erase("kfuse.v1.Input.type");
  CAPTURE(unseen);
  CHECK(unseen.empty());
}

TEST_CASE("the order of effects alters a random request's key") {
  int swaps = 0;
  for (int seed = 0; seed < kRequests; ++seed) {
    Choices choices(seed);
    v1::Graph graph = draw_request(choices);
    const std::string key = key_of(graph);
    auto effects = *graph.mutable_nodes() | std::views::filter(&v1::Node::has_effects);
    if (std::ranges::distance(effects) < 2) continue;
    effects.front().Swap(&*std::next(effects.begin()));
    const absl::StatusOr<SourceGraph> read = read_graph(graph);
    if (!read.ok()) continue;  // The second needs the first.
    INFO("seed " << seed);
    CHECK(canonical_hash(*read).hex() != key);
    ++swaps;
  }
  CHECK(swaps > 0);
}

}  // namespace
}  // namespace kfuse::testing
