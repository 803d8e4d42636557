#include "compiler/dialects/unnamed_sizes.h"

#include <algorithm>

#include "compiler/dialects/convert.h"
#include "compiler/ops/size_equations.h"
#include "kfuse/v1/graph.pb.h"
#include "support/status.h"

namespace kfuse {
namespace {

// The values that both sides of the equation can take.
Range shared_range(const SizeEquation& equation, std::span<const Range> symbols) {
  const Range left = symbols[equation.symbol];
  const Range right = equation.other_symbol ? symbols[*equation.other_symbol]
                                            : Range{equation.number, equation.number};
  return {std::max(left.min, right.min), std::min(left.max, right.max)};
}

void eliminate_symbol(const SizeEquation& equation, Range range, v1::Graph& graph) {
  std::string size = std::to_string(equation.number);
  if (equation.other_symbol) {
    v1::Symbol& kept = *graph.mutable_symbols(*equation.other_symbol);
    kept.set_min(range.min);
    kept.set_max(range.max);
    size = kept.name();
  }
  const std::string& name = graph.symbols(equation.symbol).name();
  for (v1::Input& input : *graph.mutable_inputs()) {
    std::ranges::replace(*input.mutable_type()->mutable_shape(), name, size);
  }
  graph.mutable_symbols()->DeleteSubrange(equation.symbol, 1);
}

}  // namespace

absl::Status unify_unnamed_sizes(v1::Graph& graph) {
  if (!graph.unnamed_sizes()) return absl::OkStatus();
  absl::StatusOr<SourceGraph> source = read_graph(graph);
  while (source.ok() && !source->symbols.empty()) {
    const auto equation = missing_equation(convert_each_op(*source).status());
    if (!equation) break;
    const Range range = shared_range(*equation, source->symbols);
    if (range.min > range.max) break;
    const std::string name = graph.symbols(equation->symbol).name();
    eliminate_symbol(*equation, range, graph);
    source = read_graph(graph);
    if (!source.ok()) {
      return invalid_argument(
          "symbol {}: an unnamed size may stand only as a whole size of an input", quote(name));
    }
  }
  return absl::OkStatus();
}

}  // namespace kfuse
