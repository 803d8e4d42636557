// A walk back from the outputs finds what each value's readers would pay for having it on the host
// or on the GPU. Ops are then decided in order, when it is known where their operands lie. That is
// the best choice along a chain, and it is linear in any graph.
#include "compiler/dispatch/choose.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "compiler/dispatch/conversion_costs.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr double kImpossibleNs = std::numeric_limits<double>::infinity();

// What one op asks for, and who could do it.
struct Task {
  Work work = Work::kMoves;
  DType dtype = DType::kBool;
  double operations = 0;
  std::optional<NodeId> contraction;  // Its External node.
  double widening_ns = 0;
  std::vector<Fit> fits;  // Empty if there is nothing to decide.
};

// A graph of aten ops comes from a running PyTorch, whose libraries are tuned and loaded already.
// They cannot read quantised weights, so for those a generated kernel competes.
std::span<const Place> default_places(const SourceNode& node, const Task& task) {
  static constexpr Place kOnGpu[] = {{Place::Target::kGpu}};
  static constexpr Place kInFramework[] = {{Place::Target::kFramework}};
  static constexpr Place kInEither[] = {{Place::Target::kFramework}, {Place::Target::kKernels}};
  const bool is_pytorchs = node.op.starts_with("aten.") && !node.result_types.empty();
  if (!task.contraction || !is_pytorchs) return kOnGpu;
  return task.widening_ns > 0 ? std::span<const Place>(kInEither) : kInFramework;
}

bool is_hosts(const Fit& fit) { return fit.candidate->performer == Performer::kHost; }

double run_ns(const Task& task, const Fit& fit) {
  return fit.candidate->start_ns + task.operations / fit.candidate->operations_per_ns;
}

class Chooser {
 public:
  Chooser(const SourceGraph& source, const Conversion& conversion)
      : source_(source),
        conversion_(conversion),
        graph_(conversion.graph),
        costs_(conversion.graph),
        uses_(conversion.values.size()) {}

  absl::StatusOr<std::vector<Decision>> run(std::span<const Place> places, int arch) && {
    std::vector<Task> tasks;
    for (int op = 0; op < std::ssize(source_.nodes); ++op) {
      KFUSE_ASSIGN_OR_RETURN(tasks.emplace_back(), task_of(op, places, arch));
    }
    for (const SourceOutput& output : source_.outputs) note_read(output.value, kImpossibleNs);
    for (int op = static_cast<int>(tasks.size()); op-- > 0;) {
      const double saving = saving_on_gpu(op, tasks[op]);
      for (const ValueId id : source_.nodes[op].inputs) {
        if (id != kAbsent) note_read(id, saving);
      }
    }

    std::vector<Decision> decisions;
    for (int op = 0; op < std::ssize(tasks); ++op) {
      const Task& task = tasks[op];
      if (task.fits.empty()) continue;
      std::vector<Offer> offers;
      offers.reserve(task.fits.size());
      for (const Fit& fit : task.fits) offers.push_back(price(op, task, fit));
      std::ranges::stable_sort(offers, {}, &Offer::total_ns);
      take(op, task, offers.front());
      const bool is_plain = offers.size() == 1 && offers[0].performer == Performer::kKernel &&
                            offers[0].place.precision == task.dtype && !task.contraction;
      if (is_plain) continue;
      const SourceNode& node = source_.nodes[op];
      decisions.push_back({op, describe_node(node.name, node.op), std::move(offers)});
    }
    return decisions;
  }

 private:
  // Of one of the source's values.
  struct Use {
    bool is_made_on_host = false;
    // What it costs its readers to have it made on either side: at most one copy.
    double if_on_host_ns = 0;
    double if_on_gpu_ns = 0;
  };

  const Node& node_of(ValueId id) const { return graph_[conversion_.values[id].node]; }

  auto results_of(int op) const {
    const ValueId first = conversion_.ops[op].first_result;
    return std::views::iota(first, first + source_.nodes[op].output_count);
  }

  // That of its first float result, or else of its first float input, or else of its first result.
  DType dtype_of(int op) const {
    std::vector<ValueId> values(results_of(op).begin(), results_of(op).end());
    std::ranges::remove_copy(source_.nodes[op].inputs, std::back_inserter(values), kAbsent);
    const auto found =
        std::ranges::find_if(values, [&](ValueId id) { return is_float(node_of(id).type.dtype); });
    return node_of(found != values.end() ? *found : values.front()).type.dtype;
  }

  // Nothing for an op that is external already, or whose results exist already.
  std::optional<Task> examine(int op) const {
    const Conversion::Op& added = conversion_.ops[op];
    if (std::ranges::none_of(results_of(op), [&](ValueId id) {
          return conversion_.values[id].node >= added.first;
        })) {
      return std::nullopt;
    }
    Task task{.dtype = dtype_of(op)};
    for (NodeId id = added.first; id < added.end; ++id) {
      const Node& node = graph_[id];
      if (const auto* external = node.as<op::External>()) {
        if (!external->call->builtin) return std::nullopt;
        task.contraction = id;
      } else if (node.does_arithmetic()) {
        task.work = Work::kArithmetic;
        task.operations += typical_elements(graph_[node.operands[0]].type.shape);
      }
    }
    if (task.contraction) examine_contraction(task);
    return task;
  }

  void examine_contraction(Task& task) const {
    const Node& node = graph_[*task.contraction];
    const Type& second = graph_[node.operands[1]].type;
    const bool is_product = node.as<op::External>()->call->as<MatrixProduct>() != nullptr;
    const std::span<const Expr> summed =
        is_product ? std::span(second.shape).last(2).first(1) : std::span(second.shape).subspan(1);
    task.work = is_product ? Work::kProduct : Work::kConvolution;
    task.dtype = second.dtype;
    if (is_product) task.widening_ns = widening_ns(graph_, *task.contraction);
    task.operations +=
        2 * typical_elements(summed) * typical_elements(graph_[*task.contraction + 1].type.shape);
  }

  absl::StatusOr<Task> task_of(int op, std::span<const Place> places, int arch) const {
    const SourceNode& node = source_.nodes[op];
    std::optional<Task> task = examine(op);
    if (!task) return Task();
    if (places.empty()) places = default_places(node, *task);
    task->fits = find_fits(task->work, task->dtype, places, arch);
    std::erase_if(task->fits, [&](const Fit& fit) {
      return fit.candidate->performer == Performer::kFramework && node.result_types.empty();
    });
    if (!task->fits.empty()) return *std::move(task);
    std::vector<std::string> tried;
    tried.reserve(places.size());
    for (const Place& place : places) tried.push_back(to_string(place));
    return unimplemented("{}: nothing computes it in {} or better at the places tried: {}",
                         describe_node(node.name, node.op), name_of(task->dtype),
                         fmt::join(tried, ", "));
  }

  // How much less an op and its readers cost if it runs on the GPU than on the host.
  double saving_on_gpu(int op, const Task& task) const {
    if (std::ranges::none_of(task.fits, is_hosts)) return kImpossibleNs;
    double on_gpu = kImpossibleNs;
    double on_host = kImpossibleNs;
    for (const Fit& fit : task.fits) {
      double& least = is_hosts(fit) ? on_host : on_gpu;
      least = std::min(least, run_ns(task, fit) + readers_ns(op, fit));
    }
    return on_host - on_gpu;
  }

  void note_read(ValueId id, double saving_on_gpu) {
    double& ns = saving_on_gpu > 0 ? uses_[id].if_on_host_ns : uses_[id].if_on_gpu_ns;
    ns = std::min(ns + std::abs(saving_on_gpu), transfer_ns(node_of(id)));
  }

  double readers_ns(int op, const Fit& fit) const {
    double ns = 0;
    for (const ValueId id : results_of(op)) {
      ns += is_hosts(fit) ? uses_[id].if_on_host_ns : uses_[id].if_on_gpu_ns;
    }
    return ns;
  }

  Offer price(int op, const Task& task, const Fit& fit) {
    Offer offer{fit.candidate->performer, fit.place, run_ns(task, fit), readers_ns(op, fit)};
    for (const ValueId id : source_.nodes[op].inputs) {
      if (id != kAbsent && uses_[id].is_made_on_host != is_hosts(fit)) {
        offer.conversion_ns += transfer_ns(node_of(id));
      }
    }
    if (offer.performer != Performer::kKernel) offer.conversion_ns += task.widening_ns;
    if (offer.performer == Performer::kCublas) {
      offer.conversion_ns += costs_.around_cublas(*task.contraction, *fit.place.precision);
    } else if (offer.performer == Performer::kKernel) {
      if (task.work == Work::kConvolution) {
        offer.conversion_ns += costs_.around_convolution(*task.contraction, fit.place.layout);
      }
      if (fit.place.precision != task.dtype) {
        offer.conversion_ns += fused_casts_ns(task.operations);
      }
    }
    return offer;
  }

  void take(int op, const Task& task, const Offer& offer) {
    for (const ValueId id : results_of(op)) {
      uses_[id].is_made_on_host = offer.performer == Performer::kHost;
    }
    if (offer.place.layout == Place::Layout::kNhwc) costs_.note_channels_last(*task.contraction);
  }

  const SourceGraph& source_;
  const Conversion& conversion_;
  const Graph& graph_;
  ConversionCosts costs_;
  std::vector<Use> uses_;  // By ValueId.
};

}  // namespace

absl::StatusOr<std::vector<Decision>> choose_implementations(const SourceGraph& source,
                                                             const Conversion& conversion,
                                                             std::span<const Place> places,
                                                             int arch) {
  return Chooser(source, conversion).run(places, arch);
}

std::string to_string(const Decision& decision) {
  std::string text = decision.description + "\n";
  for (const Offer& offer : decision.offers) {
    text += fmt::format("  {} {} at {}: {:.1f} us, and {:.1f} us of conversions\n",
                        &offer == decision.offers.data() ? "by" : "not", name_of(offer.performer),
                        to_string(offer.place), offer.run_ns / 1e3, offer.conversion_ns / 1e3);
  }
  return text;
}

}  // namespace kfuse
