#include "compiler/source/read_parts.h"

#include <algorithm>
#include <bit>

#include "support/status.h"

namespace kfuse {
namespace {

static_assert(dtype_from_number(v1::DType_MAX) && !dtype_from_number(v1::DType_MAX + 1));

absl::StatusOr<DType> read_dtype(int number) {
  if (const std::optional<DType> dtype = dtype_from_number(number)) return *dtype;
  return invalid_argument("the dtype is missing or unknown");
}

absl::StatusOr<DeclaredType> read_type(const v1::TensorType& message, const SymbolTable& symbols) {
  DeclaredType declared;
  auto& [type, layout] = declared;
  KFUSE_ASSIGN_OR_RETURN(type.dtype, read_dtype(message.dtype()));
  KFUSE_ASSIGN_OR_RETURN(type.shape, read_sizes(message.shape(), symbols));
  KFUSE_RETURN_IF_ERROR(check_shape(type.shape));
  KFUSE_ASSIGN_OR_RETURN(layout.strides, read_sizes(message.strides(), symbols));
  if (layout.strides.empty()) layout.strides = row_major_strides(type.shape);
  if (layout.strides.size() != type.shape.size()) {
    return invalid_argument("there are {} strides for {} axes", layout.strides.size(), type.rank());
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Expr& stride = layout.strides[axis];
    if (stride.range().max < 0 || (type.shape[axis] * stride).range().min > kMaxElements) {
      return invalid_argument("strides {} are negative or overflow", to_string(layout.strides));
    }
  }
  if (type.dtype == DType::kOpaque && type.rank() > 0) {
    return invalid_argument("an opaque value has no shape");
  }
  return declared;
}

absl::StatusOr<Attribute> read_scalar(const v1::Scalar& message, const SymbolTable& symbols) {
  KFUSE_ASSIGN_OR_RETURN(const DType dtype, read_dtype(message.dtype()));
  KFUSE_ASSIGN_OR_RETURN(const Shape words, read_sizes(message.words(), symbols));
  if (dtype == DType::kOpaque) return invalid_argument("a scalar cannot be opaque");
  if (const int count = bytes_of(dtype) == 8 ? 2 : 1; std::ssize(words) != count) {
    return invalid_argument("a scalar of {} has {} words, not {}", name_of(dtype), count,
                            words.size());
  }
  return Attribute{Attribute::Scalar{dtype, {words.begin(), words.end()}, message.is_tensor()}};
}

// `positions` maps a position in the node's inputs to one among those that are present.
absl::StatusOr<Attribute> read_attribute(const v1::Attribute& message, const SymbolTable& symbols,
                                         std::span<const int> positions) {
  switch (message.value_case()) {
    case v1::Attribute::kBoolean: return Attribute{message.boolean()};
    case v1::Attribute::kInteger: return Attribute{Expr(message.integer())};
    case v1::Attribute::kReal: return Attribute{message.real()};
    case v1::Attribute::kText: return Attribute{message.text()};
    case v1::Attribute::kDtype: {
      KFUSE_ASSIGN_OR_RETURN(const DType dtype, read_dtype(message.dtype()));
      return Attribute{dtype};
    }
    case v1::Attribute::kSize: {
      KFUSE_ASSIGN_OR_RETURN(Expr size, parse_size(message.size(), symbols));
      return Attribute{std::move(size)};
    }
    case v1::Attribute::kInput: {
      if (message.input() >= positions.size()) {
        return invalid_argument("the node has no input {}", message.input());
      }
      const int position = positions[message.input()];
      return position == kAbsent ? Attribute{} : Attribute{Attribute::Input{position}};
    }
    case v1::Attribute::kList: {
      Attribute::List list;
      for (const v1::Attribute& item : message.list().items()) {
        KFUSE_ASSIGN_OR_RETURN(list.emplace_back(), read_attribute(item, symbols, positions));
      }
      return Attribute{std::move(list)};
    }
    case v1::Attribute::kScalar: return read_scalar(message.scalar(), symbols);
    case v1::Attribute::VALUE_NOT_SET: break;
  }
  return Attribute{};
}

absl::StatusOr<Attributes> read_attributes(const v1::Node& node, const SymbolTable& symbols) {
  Attributes attributes;
  if (node.attributes().empty()) return attributes;
  std::vector<int> positions;
  int present = 0;
  for (const std::string& name : node.inputs()) {
    positions.push_back(name.empty() ? kAbsent : present++);
  }
  for (const auto& [name, message] : node.attributes()) {
    absl::StatusOr<Attribute> attribute = read_attribute(message, symbols, positions);
    if (!attribute.ok()) return with_context(attribute.status(), "attribute " + quote(name));
    attributes.push_back({name, *std::move(attribute)});
  }
  std::ranges::sort(attributes, {}, &NamedAttribute::name);
  return attributes;
}

}  // namespace

absl::StatusOr<Range> read_symbol(const v1::Symbol& symbol) {
  if (!is_symbol_name(symbol.name())) {
    return invalid_argument("a name is letters, digits and underscores, and starts with no digit");
  }
  const Range range{symbol.min(), symbol.has_max() ? symbol.max() : kMaxElements};
  if (range.min < 0 || range.min > range.max || range.max > kMaxElements) {
    return invalid_argument("{} to {} is not a range within 0 to 2^48", range.min, range.max);
  }
  return range;
}

absl::StatusOr<Shape> read_sizes(const google::protobuf::RepeatedPtrField<std::string>& texts,
                                 const SymbolTable& symbols) {
  Shape sizes;
  for (const std::string& text : texts) {
    KFUSE_ASSIGN_OR_RETURN(sizes.emplace_back(), parse_size(text, symbols));
  }
  return sizes;
}

absl::StatusOr<DeclaredType> read_input(const v1::Input& input, const SymbolTable& symbols) {
  KFUSE_ASSIGN_OR_RETURN(DeclaredType declared, read_type(input.type(), symbols));
  const uint32_t alignment = input.alignment() == 0 ? kVectorBytes : input.alignment();
  if (!std::has_single_bit(alignment) || alignment < bytes_of(declared.type.dtype)) {
    return invalid_argument("alignment {} is not a power of two of at least one element",
                            alignment);
  }
  declared.layout.alignment = static_cast<int>(std::min<uint32_t>(alignment, kVectorBytes));
  return declared;
}

absl::StatusOr<Tensor> read_constant(const v1::Constant& constant) {
  KFUSE_ASSIGN_OR_RETURN(const DType dtype, read_dtype(constant.dtype()));
  if (dtype == DType::kOpaque) return invalid_argument("a constant cannot be opaque");
  const Shape shape(constant.shape().begin(), constant.shape().end());
  KFUSE_RETURN_IF_ERROR(check_shape(shape));
  const int64_t count = *volume(shape).constant();
  const int64_t listed = is_float(dtype) ? constant.reals_size() : constant.integers_size();
  const bool is_raw = !constant.data().empty();
  if (constant.reals_size() + constant.integers_size() != (is_raw ? 0 : listed) ||
      (is_raw ? std::ssize(constant.data()) != count * bytes_of(dtype) : listed != count)) {
    return invalid_argument("{} needs {} bytes of data or else {} {}",
                            to_string(Type{dtype, shape}), count * bytes_of(dtype), count,
                            is_float(dtype) ? "reals" : "integers");
  }
  Tensor tensor = Tensor::zeros(dtype, {constant.shape().begin(), constant.shape().end()});
  if (is_raw) tensor.bytes = constant.data();
  for (int i = 0; i < constant.reals_size(); ++i) {
    tensor.set(i, Scalar::from_real(dtype, constant.reals(i)));
  }
  for (int i = 0; i < constant.integers_size(); ++i) {
    const int64_t number = constant.integers(i);
    tensor.set(i, Scalar::from_integer(dtype, number));
    if (tensor.at(i).integer() != number || (number < 0 && !is_signed_integer(dtype))) {
      return invalid_argument("{} does not fit {}", number, name_of(dtype));
    }
  }
  if (dtype == DType::kBool && std::ranges::any_of(tensor.bytes, [](char c) { return c & ~1; })) {
    return invalid_argument("a bool must be 0 or 1");
  }
  return tensor;
}

absl::StatusOr<SourceNode> read_node(const v1::Node& node, const SymbolTable& symbols) {
  SourceNode result{.op = node.op(),
                    .output_count = node.outputs_size(),
                    .external = node.external() || node.has_effects(),
                    .has_effects = node.has_effects(),
                    .is_as_written = node.as_written(),
                    .donates_results = node.donates_results()};
  KFUSE_ASSIGN_OR_RETURN(result.attributes, read_attributes(node, symbols));
  for (const v1::TensorType& type : node.result_types()) {
    KFUSE_ASSIGN_OR_RETURN(result.result_types.emplace_back(), read_type(type, symbols));
  }
  if ((result.external || node.result_types_size() > 0) &&
      node.result_types_size() != node.outputs_size()) {
    return invalid_argument("it declares {} result types for {} outputs", node.result_types_size(),
                            node.outputs_size());
  }
  return result;
}

}  // namespace kfuse
