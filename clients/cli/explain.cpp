// `kfuse explain`: runs the compiler in this process, as far as the schedules. It needs no server.
#include "compiler/explain/explain.h"

#include "clients/cli/commands.h"
#include "clients/cli/graphviz.h"
#include "clients/formats/model.h"
#include "compiler/dialects/unnamed_sizes.h"
#include "compiler/explain/difference.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse::cli {
namespace {

absl::StatusOr<NamedGraph> named_graph(const v1::Graph& message,
                                       const std::filesystem::path& path) {
  absl::StatusOr<SourceGraph> graph = read_graph(message);
  if (!graph.ok()) return with_context(graph.status(), quote(path.native()));
  GraphNames names;
  for (const v1::Symbol& symbol : message.symbols()) names.symbols.push_back(symbol.name());
  for (const v1::Input& input : message.inputs()) names.inputs.push_back(input.name());
  for (const v1::Output& output : message.outputs()) names.outputs.push_back(output.name());
  return NamedGraph{*std::move(graph), std::move(names)};
}

absl::StatusOr<std::string> explain_graph(v1::Graph graph, const Flags& flags) {
  KFUSE_RETURN_IF_ERROR(unify_unnamed_sizes(graph));
  KFUSE_ASSIGN_OR_RETURN(const NamedGraph named, named_graph(graph, flags.file));
  Compilation compilation{named.names};
  CompileOptions& options = compilation.options;
  if (flags.numerics == "strict") options.numerics = Numerics::kStrict;
  KFUSE_ASSIGN_OR_RETURN(options.places, parse_places(flags.places));
  StageTimes times;
  KFUSE_ASSIGN_OR_RETURN(compilation.program,
                         compile(named.graph, options, times, &compilation.trace));
  if (!flags.svg_file.empty()) {
    KFUSE_ASSIGN_OR_RETURN(const std::string svg, render_svg(explain_in_dot(compilation)));
    KFUSE_RETURN_IF_ERROR(write_file(flags.svg_file, svg));
  }
  return explain_in_text(compilation);
}

absl::StatusOr<std::string> explain_keys(const v1::Graph& graph, const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(const NamedGraph first, named_graph(graph, flags.file));
  KFUSE_ASSIGN_OR_RETURN(const formats::Model other, formats::read_model(flags.other_file));
  KFUSE_ASSIGN_OR_RETURN(const NamedGraph second, named_graph(other.graph, flags.other_file));
  const auto difference = first_difference(first, second);
  if (!difference) return "The keys are equal, given the same options, target and server.\n";
  return fmt::format("The keys differ.\n  In {}, {}.\n  In {}, {}.\n", quote(flags.file.native()),
                     difference->front(), quote(flags.other_file.native()), difference->back());
}

}  // namespace

absl::Status explain_command(const Flags& flags) {
  KFUSE_ASSIGN_OR_RETURN(formats::Model model, formats::read_model(flags.file));
  KFUSE_ASSIGN_OR_RETURN(const std::string text, flags.other_file.empty()
                                                     ? explain_graph(std::move(model.graph), flags)
                                                     : explain_keys(model.graph, flags));
  fmt::print("{}", text);
  return absl::OkStatus();
}

}  // namespace kfuse::cli
