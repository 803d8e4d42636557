// Draws all of a trial but its steps: the target, the sizes, the inputs and the outputs.
#include "tests/random/trial.h"

#include <fmt/ranges.h>

#include "tests/codegen/awkward.h"
#include "tests/random/inputs.h"
#include "tests/random/steps.h"

namespace kfuse::testing {
namespace {

constexpr int kMaxInputs = 4;
constexpr int kMaxSteps = 12;
constexpr int kMaxOutputs = 3;

// The groups of choices.
enum : uint8_t {
  kOptions,
  kSizes,
  kData,
  kFirstInput,
  kFirstOutput = kFirstInput + kMaxInputs,
  kFirstStep = kFirstOutput + kMaxOutputs,
};

// With few registers and cheap launches, small tensors meet the schedules that are meant for large.
// In half of the trials, kernels take another of their candidates than the cost model would.
CompileOptions draw_options(Choices& choices) {
  CompileOptions options{choices.pick({Numerics::kStrict, Numerics::kDefault}),
                         {.arch = choices.pick({90, 90, 75, 80, 89}),
                          .max_registers_per_thread = choices.pick({255, 255, 255, 8, 1}),
                          .launch_ns = choices.pick({Target().launch_ns, 0.05})}};
  if (const size_t turn = choices.pick({0, 0, 0, 0, 1, 1, 2, 3}); turn > 0) {
    options.choose = [turn](const KernelForms& kernel, const Target& target, Numerics numerics) {
      const std::vector<Schedule> all = candidates(kernel, target, numerics);
      return all[all.size() - 1 - (turn - 1) % all.size()];
    };
  }
  return options;
}

class TrialDrawer {
 public:
  explicit TrialDrawer(Choices& choices) : choices_(choices) {}

  Trial draw() && {
    choices_.enter(kOptions);
    Trial trial{.options = draw_options(choices_)};
    dtype_ =
        choices_.one_in(2)
            ? choices_.pick(kAllDTypes)
            : choices_.pick({DType::kI32, DType::kF32, DType::kF32, DType::kBF16, DType::kF16});
    const int input_count = 1 + choices_.below(kMaxInputs - 1) + (choices_.one_in(4) ? 1 : 0);
    const int step_count = 1 + choices_.below(kMaxSteps);
    const int output_count = choices_.pick({1, 1, 2, kMaxOutputs});
    const bool has_alias = choices_.one_in(6);
    const bool alias_is_computed = choices_.one_in(2);
    const bool donates = choices_.one_in(2);
    if (choices_.below(4) > 0) trial.options.target.large_buffer_bytes = 0;
    trial.options.target.few_launches = choices_.pick({Target().few_launches, 0, 1});

    choices_.enter(kSizes);
    draw_shape();
    Builder builder(ranges_);
    std::vector<Value> values;
    for (int k = 0; k < input_count; ++k) {
      choices_.enter(kFirstInput + k);
      const std::optional<int> alias = has_alias && k == 0 ? std::optional(0) : std::nullopt;
      values.push_back(k == 0 ? builder.input({dtype_, shape_}, draw_layout(dtype_, shape_), alias)
                              : draw_input(builder));
    }
    std::ranges::reverse(values);
    Value alias = values.back();
    for (int k = 0; k < step_count; ++k) {
      choices_.enter(kFirstStep + k);
      const bool updates = has_alias && choices_.one_in(3);
      const Value start = updates ? alias : recent_value(choices_, values);
      const absl::StatusOr<Value> made = attempt([&] {
        return updates ? draw_update(choices_, values, alias) : draw_step(choices_, values, start);
      });
      // A step that the builder cannot prove right, or that makes too much, is left out.
      values.push_back(made.ok() && fits(made->shape()) ? *made : start);
      if (updates) alias = values.back();
    }

    for (const Value value : values) {
      if (alias_is_computed && builder[value.id()].type == builder[0].type) alias = value;
    }
    std::vector<Output> outputs;
    if (has_alias) outputs.push_back({alias.id(), alias_strides(layout_of(builder[0]))});
    for (int k = 0; k < output_count; ++k) {
      choices_.enter(kFirstOutput + k);
      const Value value = k == 0 ? values.back() : recent_value(choices_, values);
      outputs.push_back({value.id(), draw_dense_strides(choices_, value.shape())});
    }
    trial.graph = std::move(builder).finish(outputs);
    for (Node& node : trial.graph.nodes) {
      if (auto* input = std::get_if<op::Input>(&node.op)) input->is_donated = donates;
    }

    choices_.enter(kData);
    for (const std::vector<int64_t>& symbols : bindings_) {
      trial.runs.push_back({symbols, draw_inputs(choices_, trial.graph, symbols)});
    }
    return trial;
  }

 private:
  void draw_shape() {
    std::vector<int64_t> sizes;
    if (choices_.one_in(12)) {
      sizes = choices_.pick<std::vector<int64_t>>({{33, 256},
                                                   {4099},
                                                   {128, 136},
                                                   {3, 4100},
                                                   {1031, 24},
                                                   {4, 64, 72},
                                                   {5, 8191},
                                                   {34'816},
                                                   {600, 64}});
    } else {
      for (int rank = choices_.pick({1, 2, 2, 2, 3, 3, 4, 0}); rank > 0; --rank) {
        const int64_t size = choices_.one_in(60)
                                 ? 0
                                 : choices_.pick({2, 1, 3, 4, 5, 6, 8, 16, 17, 32, 64, 131, 256});
        const int64_t elements = std::reduce(sizes.begin(), sizes.end(), size, std::multiplies());
        sizes.push_back(elements <= 5000 ? size : 2);
      }
    }
    shape_.assign(sizes.begin(), sizes.end());
    max_elements_ = std::max<int64_t>(*volume(shape_).constant() * 3, 10'000);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (choices_.one_in(8)) shape_[axis] = draw_symbolic_size(sizes[axis]);
    }
  }

  // The first run has the size that was drawn, and the others the least and an odd one.
  Expr draw_symbolic_size(int64_t size) {
    const int factor = size % 8 == 0 ? choices_.pick({1, 1, 2, 8}) : 1;
    int64_t value = std::max<int64_t>(size / factor, 1);
    Range range{choices_.below(2),
                choices_.pick<int64_t>({value + 1, value + 1, 4 * value, int64_t{1} << 33})};
    // The loop over such an axis may be empty, and yet its variable is known to be 0.
    if (choices_.one_in(6)) {
      value = 1;
      range = {0, 1};
    }
    // Two such ranges would pass the limit on elements.
    const auto is_huge = [](const Range& other) { return other.max > INT32_MAX; };
    if (is_huge(range) && std::ranges::any_of(ranges_, is_huge)) return size;
    const Expr symbol = Expr::symbol(static_cast<int>(ranges_.size()), range);
    ranges_.push_back(range);
    bindings_.resize(3);
    bindings_[0].push_back(value);
    bindings_[1].push_back(range.min);
    bindings_[2].push_back(value / 2 | 1);
    return symbol * factor;
  }

  Layout draw_layout(DType dtype, const Shape& shape) {
    Shape padded = shape;
    if (!shape.empty() && choices_.one_in(6)) padded.back() += 1 + choices_.below(8);
    Layout layout{draw_dense_strides(choices_, padded)};
    // One with a stride of 0 is a tensor that the framework has expanded.
    if (!shape.empty() && choices_.one_in(8)) {
      if (choices_.one_in(2)) {
        layout.strides[choices_.below(shape.size())] = 0;
      } else {
        for (Expr& stride : layout.strides) stride *= 2;
      }
    }
    if (choices_.one_in(5)) layout.alignment = std::max(bytes_of(dtype), choices_.pick({1, 4, 8}));
    return layout;
  }

  Value draw_input(Builder& builder) {
    const DType dtype = choices_.one_in(4) ? choices_.pick(kAllDTypes) : dtype_;
    Shape shape = shape_;
    if (choices_.one_in(3)) {
      for (Expr& size : shape) size = choices_.one_in(2) ? 1 : size;
    }
    return builder.input({dtype, shape}, draw_layout(dtype, shape));
  }

  Strides alias_strides(const Layout& layout) const {
    return is_dense(shape_, layout.strides) ? layout.strides : row_major_strides(shape_);
  }

  bool fits(const Shape& shape) const {
    const auto is_small = [&](const std::vector<int64_t>& symbols) {
      return evaluate(volume(shape), symbols) <= max_elements_;
    };
    return shape.size() <= 6 && std::ranges::all_of(bindings_, is_small);
  }

  Choices& choices_;
  DType dtype_ = DType::kI32;  // Of most inputs.
  Shape shape_;                // Of the first input. The others broadcast to it.
  int64_t max_elements_ = 0;
  std::vector<Range> ranges_;
  std::vector<std::vector<int64_t>> bindings_ = {{}};  // The symbols' values, in each run.
};

std::string first_elements(const Tensor& tensor) {
  constexpr int64_t kShown = 16;
  std::string text;
  for (int64_t k = 0; k < std::min(tensor.element_count(), kShown); ++k) {
    text += " " + tensor.at(k).to_string();
  }
  return tensor.element_count() > kShown ? text + " ..." : text;
}

}  // namespace

Trial draw_trial(Choices& choices) { return TrialDrawer(choices).draw(); }

std::string to_string(const Trial& trial) {
  const auto& [graph, options, runs] = trial;
  std::string text =
      fmt::format("{}, sm_{}, {} registers a thread, {} ns a launch\n",
                  options.numerics == Numerics::kStrict ? "strict" : "default", options.target.arch,
                  options.target.max_registers_per_thread, options.target.launch_ns);
  for (size_t k = 0; k < graph.symbols.size(); ++k) {
    text += fmt::format("s{} from {} to {}\n", k, graph.symbols[k].min, graph.symbols[k].max);
  }
  text += to_string(graph);
  for (NodeId id = 0; id < graph.size() && graph[id].is<op::Input>(); ++id) {
    const auto& input = *graph[id].as<op::Input>();
    text += fmt::format("input {}: strides {}, aligned to {}{}\n", id,
                        to_string(input.layout.strides), input.layout.alignment,
                        input.aliased_output ? ", may be overwritten"
                        : input.is_donated   ? ", donated"
                                             : "");
  }
  for (size_t k = 0; k < graph.outputs.size(); ++k) {
    text += fmt::format("output {}: strides {}\n", k, to_string(graph.outputs[k].strides));
  }
  for (const Run& run : runs) {
    text += fmt::format("a run with symbols {}:\n", run.symbols);
    for (const Tensor& input : run.inputs) text += " " + first_elements(input) + "\n";
  }
  return text;
}

}  // namespace kfuse::testing
