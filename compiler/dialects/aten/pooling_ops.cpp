// PyTorch's pooling, and its gradients. Each element collects its own gradient from the windows
// that cover it, so there are no atomics.
#include "compiler/dialects/aten/arguments.h"
#include "compiler/dialects/aten/tables.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/pooling.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/stretches.h"
#include "support/status.h"

namespace kfuse::aten {
namespace {

// A list with an item for each pooled axis, or one for them all. An empty one means `otherwise`.
std::vector<int64_t> for_each_axis(Call& call, std::string_view name, size_t axis_count,
                                   const std::vector<int64_t>& otherwise) {
  std::vector<int64_t> items = call.integers(name);
  if (items.empty()) items = otherwise;
  if (items.size() != 1 && items.size() != axis_count) {
    fail(invalid_argument("attribute \"{}\" must have 1 or {} items", name, axis_count));
  }
  return items.size() == 1 ? std::vector(axis_count, items[0]) : items;
}

// `declared` is the shape of the pooled tensor.
std::vector<Slide> fixed_slides(Call& call, Value x, int axis_count, const Shape& declared) {
  const auto taps = for_each_axis(call, "kernel_size", axis_count, {});
  const auto strides = for_each_axis(call, "stride", axis_count, taps);
  const auto dilations = for_each_axis(call, "dilation", axis_count, {1});
  const auto padding = for_each_axis(call, "padding", axis_count, {0});
  const bool rounds_up = call.flag("ceil_mode", false);
  std::vector<Slide> slides;
  for (int k = 0; k < axis_count; ++k) {
    Slide slide{taps[k], strides[k], dilations[k], padding[k], padding[k]};
    check_slide(slide);
    const Expr size = x.size(k - axis_count);
    // For a symbol, PyTorch may have settled by a guard whether a last window is dropped.
    const bool is_declared = !size.constant() && std::ssize(declared) == x.rank();
    slide.stops =
        is_declared ? declared.end()[k - axis_count] : count_stops(slide, size, rounds_up);
    slides.push_back(slide);
  }
  return slides;
}

Value divisor_of_averages(Call& call, Value x, std::span<const Slide> slides) {
  const bool counts_padding = call.flag("count_include_pad", true);
  return call.has("divisor_override") ? like(x, call.real("divisor_override"))
                                      : taps_within(x, slides, counts_padding);
}

template <int kAxisCount>
void pool_maxima(Call& call) {
  const Value x = tensor(call);
  const std::vector<Slide> slides = fixed_slides(call, x, kAxisCount, result_type(call).shape);
  give(call, max_pool(x, slides));
  if (call.wants(1)) give(call, max_pool_positions(x, slides), 1);
}

template <int kAxisCount>
void pool_averages(Call& call) {
  const Value x = widen(tensor(call));
  const std::vector<Slide> slides = fixed_slides(call, x, kAxisCount, result_type(call).shape);
  const Value sums = sum_pool(x, slides);
  give(call, pointwise(is_float(x.dtype()) ? Primitive::kDiv : Primitive::kTruncDiv, sums,
                       divisor_of_averages(call, x, slides)));
}

Shape pooled_shape(Call& call) {
  call.ignore("output_size");
  return result_type(call).shape;
}

template <int kAxisCount>
void adaptive_maxima(Call& call) {
  const Value x = tensor(call);
  const Shape shape = pooled_shape(call);
  give(call, adaptive_max_pool(x, shape, kAxisCount));
  if (call.wants(1)) give(call, adaptive_max_pool_positions(x, shape, kAxisCount), 1);
}

template <int kAxisCount>
void adaptive_averages(Call& call) {
  const Value x = widen(tensor(call));
  give(call, adaptive_average_pool(x, pooled_shape(call), kAxisCount));
}

template <int kAxisCount>
void gradient_of_maxima(Call& call) {
  const Value x = tensor(call);
  const Value gradient = widen(tensor(call, "grad_output"));
  const std::vector<Slide> slides = fixed_slides(call, x, kAxisCount, gradient.shape());
  const std::vector<Stretch> covers = covering_windows(x, gradient, slides);
  give(call, gradient_of_max_pool(x, gradient, tensor(call, "indices"), covers));
}

template <int kAxisCount>
void gradient_of_adaptive_maxima(Call& call) {
  const Value x = tensor(call);
  const Value gradient = widen(tensor(call, "grad_output"));
  const std::vector<Stretch> covers = adaptive_windows(gradient, x.shape(), kAxisCount);
  give(call, gradient_of_max_pool(x, gradient, tensor(call, "indices"), covers));
}

template <int kAxisCount>
void gradient_of_averages(Call& call) {
  const Value x = widen(tensor(call));
  const Value gradient = widen(tensor(call, "grad_output"));
  if (call.has("dilation")) call.refuse("its windows are dilated");
  const std::vector<Slide> slides = fixed_slides(call, x, kAxisCount, gradient.shape());
  const std::vector<Stretch> covers = covering_windows(x, gradient, slides);
  give(call, sum_of_stretches(gradient / divisor_of_averages(call, x, slides), covers));
}

template <int kAxisCount>
void gradient_of_adaptive_averages(Call& call) {
  const Value x = tensor(call);
  const Value gradient = widen(tensor(call, "grad_output"));
  const std::vector<Stretch> windows = adaptive_windows(x, gradient.shape(), kAxisCount);
  const std::vector<Stretch> covers = adaptive_windows(gradient, x.shape(), kAxisCount);
  give(call, sum_of_stretches(gradient / window_sizes(gradient, windows), covers));
}

// The declared result says all that the op's sizes, strides and padding do.
template <int kAxisCount>
void unpool(Call& call) {
  for (const char* name : {"output_size", "stride", "padding"}) call.ignore(name);
  const auto as_rows = [&](Value x) {
    const Shape shape = x.shape();
    const auto split = static_cast<size_t>(std::max(x.rank() - kAxisCount, 0));
    const std::span<const Expr> sizes(shape);
    return reshape(x, {volume(sizes.first(split)), volume(sizes.subspan(split))});
  };
  const Value values = as_rows(tensor(call));
  const Value indices = as_rows(tensor(call, "indices"));
  const Shape shape = result_type(call).shape;
  const Value zeros = as_rows(broadcast_to(like(values, 0), shape));
  give(call, reshape(scatter(zeros, elements_along(zeros, 1, indices), values), shape));
}

}  // namespace

std::vector<DialectOp> pooling_ops() {
  return {
      {"max_pool2d_with_indices.default", pool_maxima<2>},
      {"max_pool3d_with_indices.default", pool_maxima<3>},
      {"adaptive_max_pool2d.default", adaptive_maxima<2>},
      {"adaptive_max_pool3d.default", adaptive_maxima<3>},
      {"avg_pool2d.default", pool_averages<2>},
      {"avg_pool3d.default", pool_averages<3>},
      {"_adaptive_avg_pool2d.default", adaptive_averages<2>},
      {"_adaptive_avg_pool3d.default", adaptive_averages<3>},
      {"max_pool2d_with_indices_backward.default", gradient_of_maxima<2>},
      {"max_pool3d_with_indices_backward.default", gradient_of_maxima<3>},
      {"adaptive_max_pool2d_backward.default", gradient_of_adaptive_maxima<2>},
      {"adaptive_max_pool3d_backward.default", gradient_of_adaptive_maxima<3>},
      {"avg_pool2d_backward.default", gradient_of_averages<2>},
      {"avg_pool3d_backward.default", gradient_of_averages<3>},
      {"_adaptive_avg_pool2d_backward.default", gradient_of_adaptive_averages<2>},
      {"_adaptive_avg_pool3d_backward.default", gradient_of_adaptive_averages<3>},
      {"max_unpool2d.default", unpool<2>},
      {"max_unpool3d.default", unpool<3>},
  };
}

}  // namespace kfuse::aten
