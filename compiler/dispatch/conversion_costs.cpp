#include "compiler/dispatch/conversion_costs.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/matrices.h"
#include "compiler/passes/rewrite.h"

namespace kfuse {
namespace {

// Round figures, as the registry's are.
constexpr double kLaunchNs = 5e3;
constexpr double kMemoryBytesPerNs = 2e3;
constexpr double kTransferNs = 1e4;
constexpr double kBusBytesPerNs = 16;
constexpr double kCastsPerNs = 1e4;
// A smaller operand stays in the cache between the kernel that widens it and the library.
constexpr double kLeastWidenedBytes = 1 << 18;

double bytes_in(const Shape& shape, DType dtype) {
  return typical_elements(shape) * bytes_of(dtype);
}

// Reading a tensor and writing it again.
double pass_ns(const Type& from, DType to) {
  return (bytes_in(from.shape, from.dtype) + bytes_in(from.shape, to)) / kMemoryBytesPerNs;
}

// A value as one view of a node, as simplify() will leave it.
struct Viewed {
  NodeId base;
  IndexMap map;
};

Viewed look_through_views(const Graph& graph, NodeId id) {
  constexpr int kMaxViews = 16;
  Viewed viewed{id, axis_variables(graph[id].type.shape)};
  for (int depth = 0; depth < kMaxViews && graph[viewed.base].is<op::View>(); ++depth) {
    const Node& view = graph[viewed.base];
    std::optional<IndexMap> map = compose_within_limit(view.as<op::View>()->map, viewed.map);
    if (!map) break;
    viewed = {view.operands[0], *std::move(map)};
  }
  return viewed;
}

bool suits_blas(const Graph& graph, const Viewed& viewed, const Type& type) {
  const std::optional<AffineOffset> offset =
      as_affine(offset_of(viewed.map, layout_of(graph[viewed.base]).strides), type.rank());
  return offset && std::ranges::all_of(offset->strides, provably_nonnegative) &&
         stacked_strides(type.shape, offset->strides);
}

// Of the given tensors from which a few views and pointwise ops compute the value.
std::optional<double> source_bytes(const Graph& graph, NodeId id) {
  constexpr int kMaxNodes = 32;
  absl::flat_hash_set<NodeId> seen;
  double bytes = 0;
  for (std::vector<NodeId> pending = {id}; !pending.empty();) {
    const Node& node = graph[pending.back()];
    const bool is_new = seen.insert(pending.back()).second;
    pending.pop_back();
    if (!is_new) continue;
    if (node.is<op::Input, op::Constant>()) bytes += bytes_in(node.type.shape, node.type.dtype);
    if (!node.is<op::Input, op::Constant, op::Fill, op::View, op::Pointwise>() ||
        seen.size() > kMaxNodes) {
      return std::nullopt;
    }
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return bytes;
}

}  // namespace

double widening_ns(const Graph& graph, NodeId product) {
  double ns = 0;
  for (const NodeId operand : graph[product].operands) {
    const NodeId base = look_through_views(graph, operand).base;
    const double wide = bytes_in(graph[base].type.shape, graph[base].type.dtype);
    const std::optional<double> narrow = source_bytes(graph, base);
    if (narrow > 0.0 && *narrow < 0.75 * wide && wide >= kLeastWidenedBytes) {
      ns += kLaunchNs + 2 * wide / kMemoryBytesPerNs;
    }
  }
  return ns;
}

double typical_elements(std::span<const Expr> shape) {
  double elements = 1;
  for (const Expr& size : shape) elements *= static_cast<double>(estimate(size));
  return elements;
}

double transfer_ns(const Node& node) {
  if (node.is<op::Fill, op::Constant, op::Index>()) return 0;
  return kTransferNs + bytes_in(node.type.shape, node.type.dtype) / kBusBytesPerNs;
}

double fused_casts_ns(double operations) { return operations / kCastsPerNs; }

double ConversionCosts::around_cublas(NodeId product, DType precision) const {
  double ns = 0;
  for (const NodeId operand : graph_[product].operands) {
    const Type& type = graph_[operand].type;
    const Viewed viewed = look_through_views(graph_, operand);
    if (type.dtype == precision && suits_blas(graph_, viewed, type)) continue;
    // A kernel that computes the operand converts it too.
    ns += pass_ns(type, precision) + (graph_[viewed.base].is_given() ? kLaunchNs : 0);
  }
  const Type& result = graph_[product + 1].type;
  if (bytes_of(result.dtype) < bytes_of(precision)) ns += pass_ns(result, precision) + kLaunchNs;
  return ns;
}

double ConversionCosts::around_convolution(NodeId convolution, Place::Layout layout) {
  const auto cost = [&](NodeId id, NodeId lies_as) {
    const int axis = innermost_axis(lies_as);
    const bool is_against = axis >= 0 && (axis == 1) != (layout == Place::Layout::kNhwc);
    return is_against ? pass_ns(graph_[id].type, graph_[id].type.dtype) : 0;
  };
  const NodeId images = graph_[convolution].operands[0];
  const NodeId filters = graph_[convolution].operands[1];
  // Frameworks give the result in the layout of the images.
  return cost(images, images) + cost(filters, filters) + cost(convolution + 1, images);
}

int ConversionCosts::innermost_axis(NodeId id) {
  while (std::ssize(innermost_axes_) <= id) innermost_axes_.push_back(next_innermost_axis());
  return innermost_axes_[id];
}

int ConversionCosts::next_innermost_axis() const {
  const auto id = static_cast<NodeId>(innermost_axes_.size());
  const Node& node = graph_[id];
  if (channels_last_.contains(id)) return 1;
  if (node.is<op::Fill, op::Index>()) return -1;
  if (const auto* view = node.as<op::View>()) {
    const int axis = innermost_axes_[node.operands[0]];
    const uint64_t variables = axis < 0 ? 0 : view->map[axis].variables();
    // A broadcast operand has no say in how a pointwise result lies.
    const bool is_broadcast =
        typical_elements(node.type.shape) > typical_elements(graph_[node.operands[0]].type.shape);
    return is_broadcast ? -1 : static_cast<int>(std::bit_width(variables)) - 1;
  }
  if (node.is<op::Pointwise, op::Concat>()) {
    for (const NodeId operand : node.operands) {
      if (innermost_axes_[operand] >= 0) return innermost_axes_[operand];
    }
    return -1;
  }
  Axes order = order_by_stride(layout_of(node).strides);
  while (!order.empty() && node.type.shape[order.back()] == 1) order.pop_back();
  return order.empty() ? -1 : order.back();
}

}  // namespace kfuse
