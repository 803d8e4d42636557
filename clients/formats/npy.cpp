#include "clients/formats/npy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "clients/formats/elements.h"
#include "clients/runtime/layout.h"
#include "support/status.h"

namespace kfuse::formats {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr size_t kDataAlignment = 64;

// NumPy's code for a dtype, without the byte order: "f4".
std::string type_code(DType dtype) {
  const char kind = dtype == DType::kBool ? 'b' : name_of(dtype).front();
  return fmt::format("{}{}", kind, bytes_of(dtype));
}

absl::StatusOr<DType> dtype_of(std::string_view descr) {
  using enum DType;
  if (descr.find_first_of("<>|=") == 0) {
    for (const DType dtype :
         {kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kF32, kF64}) {
      if (descr.substr(1) == type_code(dtype)) return dtype;
    }
  }
  return unimplemented("its dtype {} is not a bool, an integer, or a float of 16, 32 or 64 bits",
                       quote(descr));
}

struct NpyHeader {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
};

// Reads a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  std::optional<NpyHeader> parse() {
    NpyHeader header;
    if (!take("{")) return std::nullopt;
    while (!take("}")) {
      if (!entry(header)) return std::nullopt;
      take(",");
    }
    if (!header.descr || !header.fortran_order || !header.shape) return std::nullopt;
    return header;
  }

 private:
  bool entry(NpyHeader& header) {
    const std::optional<std::string_view> key = text();
    if (!take(":")) return false;
    if (key == "descr") return (header.descr = text()).has_value();
    if (key == "fortran_order") return (header.fortran_order = boolean()).has_value();
    return key == "shape" && (header.shape = tuple()).has_value();
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> text() {
    const size_t end = take("'") ? rest_.find('\'') : take("\"") ? rest_.find('"') : rest_.npos;
    if (end == rest_.npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::optional<bool> boolean() {
    if (take("True")) return true;
    return take("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<std::vector<int64_t>> tuple() {
    if (!take("(")) return std::nullopt;
    std::vector<int64_t> sizes;
    while (!take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) return std::nullopt;
      rest_.remove_prefix(end - rest_.data());
      take(",");
    }
    return sizes;
  }

  std::string_view rest_;
};

// Removes the header from the front of `bytes`.
absl::StatusOr<NpyHeader> take_header(std::string_view& bytes) {
  if (!bytes.starts_with(kNpyMagic)) return invalid_argument("it is not a .npy file");
  bytes.remove_prefix(kNpyMagic.size());
  const int version = bytes.empty() ? 1 : static_cast<uint8_t>(bytes.front());
  if (version < 1 || version > 3) {
    return unimplemented("it has .npy version {}, and kfuse reads 1 to 3", version);
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  const size_t start = kVersionBytes + length_bytes;
  size_t length = 0;
  if (bytes.size() >= start) std::memcpy(&length, &bytes[kVersionBytes], length_bytes);
  if (bytes.size() < start + length) return data_loss("it is cut off within its header");

  const std::string_view text = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  if (std::optional<NpyHeader> header = HeaderParser(text).parse()) return *std::move(header);
  return invalid_argument("its header does not describe a plain array: {}", quote(text));
}

void swap_byte_order(Tensor& tensor) {
  const int width = bytes_of(tensor.dtype);
  for (auto element = tensor.bytes.begin(); element != tensor.bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
}

absl::StatusOr<Tensor> from_column_major(const Tensor& tensor) {
  std::vector<int64_t> strides =
      runtime::row_major_strides(std::vector(tensor.shape.rbegin(), tensor.shape.rend()));
  std::ranges::reverse(strides);
  KFUSE_ASSIGN_OR_RETURN(const auto layout,
                         runtime::TensorLayout::of(tensor.dtype, tensor.shape, strides));
  return runtime::gather(tensor.bytes, layout);
}

}  // namespace

absl::StatusOr<Tensor> parse_npy(std::string_view bytes) {
  KFUSE_ASSIGN_OR_RETURN(const NpyHeader header, take_header(bytes));
  KFUSE_ASSIGN_OR_RETURN(const DType dtype, dtype_of(*header.descr));
  KFUSE_ASSIGN_OR_RETURN(const uint64_t size, byte_size(dtype, *header.shape));
  if (bytes.size() != size) {
    return data_loss("it is {}: its header promises {} bytes of data, and it holds {}",
                     bytes.size() < size ? "cut off" : "too long", size, bytes.size());
  }
  Tensor tensor{dtype, *header.shape, std::string(bytes)};
  normalise_booleans(tensor);
  if (header.descr->front() == '>') swap_byte_order(tensor);
  if (*header.fortran_order) return from_column_major(tensor);
  return tensor;
}

std::string format_npy(const Tensor& tensor) {
  if (travels_as_float32(tensor.dtype)) return format_npy(cast_tensor(tensor, DType::kF32));
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  bytes_of(tensor.dtype) == 1 ? '|' : '<', type_code(tensor.dtype),
                  fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  const size_t start = kNpyMagic.size() + kVersionBytes + 2;
  header.append(kDataAlignment - 1 - (start + header.size()) % kDataAlignment, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  return std::string(kNpyMagic) + version_and_length + header + tensor.bytes;
}

}  // namespace kfuse::formats
