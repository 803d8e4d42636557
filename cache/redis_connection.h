// One connection to Redis. hiredis speaks the protocol, and OpenSSL carries it, with or without
// TLS: Debian 12's hiredis has no TLS of its own, and times each read rather than a whole reply.
#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cache/redis_address.h"

struct bio_st;
struct redisContext;  // NOLINT(readability-identifier-naming)
struct ssl_ctx_st;

namespace kfuse {

struct RedisTls {
  // PEM files. With no authority, the system's are trusted. The other two are for a server that
  // wants a client's certificate.
  std::filesystem::path authority;
  std::filesystem::path certificate;
  std::filesystem::path key;
};

// All that it takes to connect. Immutable.
struct RedisEndpoint {
  static absl::StatusOr<RedisEndpoint> create(RedisAddress address, const RedisTls& tls,
                                              std::chrono::milliseconds timeout);

  RedisAddress address;
  std::shared_ptr<ssl_ctx_st> tls;  // Null for none.
  // For connecting, and for each command. Every 10 MB that a command moves adds a second.
  std::chrono::milliseconds timeout;
};

using RedisCommand = std::initializer_list<std::string_view>;

struct RedisReply {
  std::optional<std::string> text;  // None for nil and for an integer.
  int64_t integer = 0;
};

// For one thread at a time. The process must ignore SIGPIPE.
class RedisConnection {
 public:
  // Succeeds only if the server then answers commands.
  static absl::StatusOr<RedisConnection> open(const RedisEndpoint& endpoint);

  // FAILED_PRECONDITION is Redis's own refusal. After DEADLINE_EXCEEDED or UNAVAILABLE, the
  // connection is of no more use.
  absl::StatusOr<RedisReply> run(RedisCommand command);

  // The size of the last command, and of as much of its reply as came.
  int64_t last_bytes() const { return last_bytes_; }

 private:
  RedisConnection(redisContext* context, std::chrono::milliseconds timeout);

  absl::Status start_tls(const RedisEndpoint& endpoint);
  absl::Status log_in(const RedisAddress& address);
  absl::Status send(RedisCommand command);
  absl::StatusOr<RedisReply> receive();
  absl::Status after_transfer(int count);

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;  // Owns the socket.
  std::unique_ptr<bio_st, void (*)(bio_st*)> stream_;
  std::chrono::milliseconds timeout_;
  std::chrono::steady_clock::time_point deadline_;
  int64_t last_bytes_ = 0;
};

}  // namespace kfuse
