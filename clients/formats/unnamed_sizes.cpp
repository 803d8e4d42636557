#include "clients/formats/unnamed_sizes.h"

#include <algorithm>

#include "compiler/dialects/convert.h"
#include "compiler/ops/size_equations.h"

namespace kfuse::formats {
namespace {

void apply_equation(const SizeEquation& equation, v1::Graph& graph) {
  const std::string& name = graph.symbols(equation.symbol).name();
  const std::string size = equation.other_symbol ? graph.symbols(*equation.other_symbol).name()
                                                 : std::to_string(equation.number);
  for (v1::Input& input : *graph.mutable_inputs()) {
    std::ranges::replace(*input.mutable_type()->mutable_shape(), name, size);
  }
  graph.mutable_symbols()->DeleteSubrange(equation.symbol, 1);
}

}  // namespace

void identify_unnamed_sizes(v1::Graph& graph) {
  while (!graph.symbols().empty()) {
    const absl::StatusOr<SourceGraph> source = read_graph(graph);
    if (!source.ok()) return;
    const auto equation = missing_equation(convert_each_op(*source).status());
    if (!equation) return;
    apply_equation(*equation, graph);
  }
}

}  // namespace kfuse::formats
