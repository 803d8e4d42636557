#include "codegen/plan_writer.h"

#include <fmt/format.h>

#include "codegen/host_writer.h"
#include "codegen/launch_writer.h"
#include "compiler/ir/matrices.h"
#include "proto/plan_format.h"
#include "support/overloaded.h"

namespace kfuse {
namespace {

class PlanWriter {
 public:
  explicit PlanWriter(const Program& program)
      : program_(program), graph_(program.graph), tables_(program, plan_) {}

  v1::Plan write(int arch) && {
    plan_.set_format_version(kPlanFormatVersion);
    plan_.set_arch(fmt::format("sm_{}", arch));
    for (const Range& range : graph_.symbols) {
      v1::SymbolRange& symbol = *plan_.add_symbols();
      symbol.set_min(range.min);
      symbol.set_max(range.max);
    }
    for (NodeId id = 0; id < graph_.size() && graph_[id].is<op::Input>(); ++id) {
      plan_.add_inputs(buffer(id));
    }
    for (const Output& output : graph_.outputs)
      plan_.add_outputs(tables_.output_buffer(buffer_of(graph_, output.node)));
    plan_.set_workspace_bytes(tables_.size(program_.workspace_bytes));
    plan_.set_lasting_workspace_bytes(tables_.size(program_.lasting_workspace_bytes));
    for (const Step& step : program_.steps) {
      v1::Step& message = *plan_.add_steps();
      std::visit([&](const auto& action) { write_action(action, message); }, step.action);
      for (const NodeId node : step.acquires) message.add_acquires(buffer(node));
      for (const NodeId node : step.frees) message.add_frees(buffer(node));
      for (const NodeId node : step.releases) message.add_releases(buffer(node));
    }
    for (const NodeId node : program_.peak.buffers) plan_.add_live_at_peak(buffer(node));
    return std::move(plan_);
  }

 private:
  uint32_t buffer(NodeId id) { return tables_.buffer(id); }

  void write_action(const Launch& launch, v1::Step& step) { write_launch(launch, tables_, step); }

  void write_action(const Memset& fill, v1::Step& step) {
    v1::Memset& message = *step.mutable_memset();
    message.set_destination(buffer(fill.destination));
    message.set_pattern(fill.pattern);
    message.set_pattern_bytes(fill.pattern_bytes);
    message.set_count(tables_.size(fill.count));
  }

  void write_action(const Memcpy& copy, v1::Step& step) {
    v1::Memcpy& message = *step.mutable_memcpy();
    message.set_destination(buffer(copy.destination));
    message.set_source(buffer(copy.source));
    message.set_source_offset(tables_.size(copy.source_offset));
    message.set_bytes(tables_.size(copy.bytes));
  }

  void write_action(const ExternalStep& external, v1::Step& step) {
    const ExternalCall& call = *graph_[external.node].as<op::External>()->call;
    if (const auto* product = call.as<MatrixProduct>()) {
      return write_product(external, *product, *step.mutable_matrix_product());
    }
    if (const auto* host = call.as<HostGraph>()) {
      write_host_graph(*host->graph, *step.mutable_host());
      return write_tensors(external, *step.mutable_host());
    }
    v1::External& message = *step.mutable_external();
    message.set_op(call.op);
    message.set_reason(call.reason);
    for (const auto& [name, attribute] : call.attributes) {
      write_attribute(attribute, (*message.mutable_attributes())[name]);
    }
    write_tensors(external, message);
  }

  const Shape& operand_shape(const ExternalStep& external, size_t k) const {
    return graph_[graph_[external.node].operands[k]].type.shape;
  }

  template <typename Message>
  void write_tensors(const ExternalStep& external, Message& message) {
    for (size_t k = 0; k < external.operands.size(); ++k) {
      write_window(external.operands[k], operand_shape(external, k), *message.add_operands());
    }
    for (const NodeId result : external.results) message.add_results(buffer(result));
  }

  void write_product(const ExternalStep& external, const MatrixProduct& product,
                     v1::MatrixProduct& message) {
    for (const size_t k : {0, 1}) {
      const Shape& shape = operand_shape(external, k);
      Window window = external.operands[k];
      window.strides = *stacked_strides(shape, window.strides);
      write_window(window, stacked_shape(shape),
                   k == 0 ? *message.mutable_left() : *message.mutable_right());
    }
    message.set_result(buffer(external.results[0]));
    message.set_allows_tf32(product.allows_tf32);
    message.set_scratch(tables_.cublas_buffer());
  }

  void write_window(const Window& window, const Shape& shape, v1::Window& message) {
    message.set_buffer(buffer(window.buffer));
    message.set_offset(tables_.size(window.offset));
    tables_.sizes(shape, *message.mutable_shape());
    tables_.sizes(window.strides, *message.mutable_strides());
  }

  void write_attribute(const Attribute& attribute, v1::Attribute& message) {
    std::visit(Overloaded{
                   [](Attribute::None) {},
                   [&](bool value) { message.set_boolean(value); },
                   [&](double value) { message.set_real(value); },
                   [&](const std::string& value) { message.set_text(value); },
                   [&](DType value) { message.set_dtype(static_cast<v1::DType>(value)); },
                   [&](Attribute::Input value) { message.set_input(value.position); },
                   [&](const Expr& value) {
                     if (value.constant()) return message.set_integer(*value.constant());
                     message.set_size(fmt::to_string(tables_.size(value)));
                   },
                   [&](const Attribute::Scalar& value) {
                     v1::Scalar& scalar = *message.mutable_scalar();
                     scalar.set_dtype(static_cast<v1::DType>(value.dtype));
                     scalar.set_is_tensor(value.is_tensor);
                     for (const Expr& word : value.words) {
                       scalar.add_words(fmt::to_string(tables_.size(word)));
                     }
                   },
                   [&](const Attribute::List& items) {
                     v1::AttributeList& list = *message.mutable_list();
                     for (const Attribute& item : items) write_attribute(item, *list.add_items());
                   },
               },
               attribute.value);
  }

  const Program& program_;
  const Graph& graph_;
  v1::Plan plan_;
  PlanTables tables_;
};

}  // namespace

v1::Plan write_plan(const Program& program, int arch) { return PlanWriter(program).write(arch); }

}  // namespace kfuse
