// Serialises a message so that equal ones give equal bytes, within one build.
#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>

#include <string>

namespace kfuse {

// The result has the capacity for `spare` more bytes.
inline std::string deterministic_bytes(const google::protobuf::MessageLite& message,
                                       size_t spare = 0) {
  std::string bytes;
  bytes.reserve(message.ByteSizeLong() + spare);
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);  // Sorts the entries of maps.
    message.SerializeWithCachedSizes(&stream);
  }
  return bytes;
}

}  // namespace kfuse
