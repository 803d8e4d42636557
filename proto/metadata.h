// The names of the gRPC metadata that service.proto describes.
#pragma once

namespace kfuse::metadata {

inline constexpr const char* kAuthorization = "authorization";
inline constexpr const char* kRequestBytes = "kfuse-request-bytes";
inline constexpr const char* kRetryPushback = "grpc-retry-pushback-ms";

}  // namespace kfuse::metadata
