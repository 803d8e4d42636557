#include "server/parse_request.h"

#include <absl/cleanup/cleanup.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "compiler/source/source_graph.h"
#include "kfuse/v1/graph.pb.h"
#include "support/status.h"

namespace kfuse {
namespace {

using MessageType = google::protobuf::Descriptor;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr int64_t kMaxWeight = int64_t{512} << 20;
// The most that heavy requests may weigh together. One that is heavier has its turn alone.
constexpr int64_t kMaxLoad = int64_t{64} << 20;
constexpr int64_t kLightLoad = int64_t{1} << 20;

absl::Status malformed(const MessageType& type) {
  return invalid_argument("the request is not a {}, or holds text that is not UTF-8",
                          type.full_name());
}

// A request's weight is about the memory that parsing it takes, beyond its own bytes.
class Scales {
 public:
  Scales(std::string_view bytes, const MessageType& type)
      : input_(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size())),
        type_(type) {}

  absl::StatusOr<int64_t> weigh() && {
    if (add_message(type_)) return weight_;
    if (nodes_ > kMaxNodes) return too_many_nodes();
    if (weight_ <= kMaxWeight) return malformed(type_);
    return resource_exhausted("the request passes the limit on its parsed size, {} MiB",
                              kMaxWeight >> 20);
  }

 private:
  // False if the bytes are malformed, or as soon as they pass a limit.
  bool add_message(const MessageType& type) {
    // A header, and room for each field as for an empty list. Those of a oneof share theirs.
    int fields = type.field_count();
    for (int k = 0; k < type.oneof_decl_count(); ++k)
      fields -= type.oneof_decl(k)->field_count() - 1;
    weight_ += int64_t{24} * (1 + fields);
    if (&type == v1::Node::descriptor() && ++nodes_ > kMaxNodes) return false;
    while (const uint32_t tag = input_.ReadTag()) {
      if (!add_field(tag, type) || weight_ > kMaxWeight) return false;
    }
    return input_.ConsumedEntireMessage();
  }

  bool add_field(uint32_t tag, const MessageType& owner) {
    weight_ += sizeof(void*) + sizeof(std::string);
    // A group could hide fields, and proto3 has none.
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return false;
    const auto* field = owner.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr || Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      return Wire::SkipField(&input_, tag);
    }
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return false;
    if (field->message_type() == nullptr) {
      // Each byte of a packed list of integers may be a whole one.
      if (field->is_packable() && field->type() != field->TYPE_DOUBLE) weight_ += int64_t{7} * size;
      return input_.Skip(size);
    }
    if (!input_.IncrementRecursionDepth()) return false;
    const CodedInputStream::Limit outer = input_.PushLimit(size);
    if (!add_message(*field->message_type())) return false;
    input_.PopLimit(outer);
    input_.DecrementRecursionDepth();
    return true;
  }

  CodedInputStream input_;
  const MessageType& type_;
  int64_t weight_ = 0;
  int nodes_ = 0;
};

}  // namespace

absl::Status RequestParser::parse(std::string_view bytes, google::protobuf::Message& message,
                                  absl::FunctionRef<absl::Status()> use) {
  const MessageType& type = *message.GetDescriptor();
  KFUSE_ASSIGN_OR_RETURN(const int64_t weight, Scales(bytes, type).weigh());
  const int64_t whole = weight + std::ssize(bytes);
  const int64_t load = whole <= kLightLoad ? 0 : std::min(whole, kMaxLoad);
  {
    std::unique_lock lock(mutex_);
    lightened_.wait(lock, [&] { return load_ + load <= kMaxLoad; });
    load_ += load;
  }
  const absl::Cleanup lighten = [&] {
    const std::lock_guard lock(mutex_);
    load_ -= load;
    if (load > 0) lightened_.notify_all();
  };
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return malformed(type);
  return use();
}

}  // namespace kfuse
