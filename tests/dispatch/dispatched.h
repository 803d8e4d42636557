// Compiles a request's graph, and tells what dispatch and the planner chose.
#pragma once

#include "compiler/pipeline.h"
#include "tests/dispatch/requests.h"

namespace kfuse::testing {

struct Dispatched {
  Program program;
  Trace trace;

  // Of each decision: "cuBLAS at gpu/f32/any".
  Words choices() const {
    Words words;
    for (const Decision& decision : trace.dispatch) {
      const Offer& offer = decision.offers.front();
      words.push_back(fmt::format("{} at {}", name_of(offer.performer), to_string(offer.place)));
    }
    return words;
  }

  // "kernel, matrix product"
  std::string steps() const {
    Words words;
    for (const Step& step : program.steps) {
      const auto* external = std::get_if<ExternalStep>(&step.action);
      words.push_back(external ? program.graph[external->node].as<op::External>()->call->op
                      : std::holds_alternative<Launch>(step.action) ? "kernel"
                                                                    : "copy");
    }
    return fmt::to_string(fmt::join(words, ", "));
  }

  template <typename Predicate>
  int64_t count(const Predicate& predicate) const {
    return std::ranges::count_if(program.graph.nodes, predicate);
  }
};

inline absl::StatusOr<Dispatched> try_dispatch(const std::string& graph, const Words& places = {},
                                               int arch = 90) {
  KFUSE_ASSIGN_OR_RETURN(const SourceGraph source, read_graph(request_for(graph).graph()));
  CompileOptions options{.target = {.arch = arch}};
  KFUSE_ASSIGN_OR_RETURN(options.places, parse_places(places));
  Dispatched result;
  StageTimes times;
  KFUSE_ASSIGN_OR_RETURN(result.program, compile(source, options, times, &result.trace));
  return result;
}

inline Dispatched dispatched(const std::string& graph, const Words& places = {}, int arch = 90) {
  return value_of(try_dispatch(graph, places, arch));
}

}  // namespace kfuse::testing
