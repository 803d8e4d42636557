#include "cache/redis_connection.h"

#include <absl/time/time.h>
#include <arpa/inet.h>
#include <hiredis/hiredis.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

#include "support/pem.h"
#include "support/status.h"

namespace kfuse {
namespace {

constexpr std::chrono::nanoseconds kTimePerByte{100};

// Why the thread's last call of OpenSSL failed.
std::string openssl_reason() {
  const unsigned long error = ERR_get_error();
  const int system_error = ERR_SYSTEM_ERROR(error) ? ERR_GET_REASON(error) : errno;
  ERR_clear_error();
  if (const char* reason = ERR_reason_error_string(error); error != 0 && reason) return reason;
  return system_error == 0 ? "it closed the connection"
                           : std::generic_category().message(system_error);
}

absl::Status check_pem(int result, const std::filesystem::path& file) {
  if (result == 1) return absl::OkStatus();
  return invalid_argument("cannot use {} for Redis: {}", quote(file.native()), openssl_reason());
}

absl::Status configure_tls(SSL_CTX* context, const RedisTls& tls) {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
  KFUSE_RETURN_IF_ERROR(check_pem(tls.authority.empty()
                                      ? SSL_CTX_set_default_verify_paths(context)
                                      : SSL_CTX_load_verify_file(context, tls.authority.c_str()),
                                  tls.authority));
  if (tls.certificate.empty() && tls.key.empty()) return absl::OkStatus();
  KFUSE_RETURN_IF_ERROR(read_identity(tls.certificate, tls.key).status());
  KFUSE_RETURN_IF_ERROR(check_pem(
      SSL_CTX_use_certificate_chain_file(context, tls.certificate.c_str()), tls.certificate));
  return check_pem(SSL_CTX_use_PrivateKey_file(context, tls.key.c_str(), SSL_FILETYPE_PEM),
                   tls.key);
}

bool is_ip_address(const std::string& host) {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

}  // namespace

absl::StatusOr<RedisEndpoint> RedisEndpoint::create(RedisAddress address, const RedisTls& tls,
                                                    std::chrono::milliseconds timeout) {
  RedisEndpoint endpoint{std::move(address), nullptr, timeout};
  if (endpoint.address.uses_tls) {
    endpoint.tls.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
    KFUSE_RETURN_IF_ERROR(configure_tls(endpoint.tls.get(), tls));
  } else if (!tls.authority.empty() || !tls.certificate.empty()) {
    return invalid_argument("there are certificates for Redis, but its URL is not rediss://");
  }
  return endpoint;
}

RedisConnection::RedisConnection(redisContext* context, std::chrono::milliseconds timeout)
    : context_(context, redisFree), stream_(nullptr, BIO_free_all), timeout_(timeout) {}

absl::StatusOr<RedisConnection> RedisConnection::open(const RedisEndpoint& endpoint) {
  const RedisAddress& address = endpoint.address;
  redisContext* context = redisConnectWithTimeout(
      address.host.c_str(), address.port, absl::ToTimeval(absl::FromChrono(endpoint.timeout)));
  RedisConnection connection(context, endpoint.timeout);
  if (context == nullptr) return unavailable("out of memory");
  if (context->err != 0) return unavailable("{}", context->errstr);
  BIO_socket_nbio(context->fd, 1);
  // What is left of a command that was given up is not to go on filling the link.
  const linger discard{.l_onoff = 1, .l_linger = 0};
  setsockopt(context->fd, SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
  connection.stream_.reset(BIO_new_socket(context->fd, BIO_NOCLOSE));
  if (endpoint.tls != nullptr) KFUSE_RETURN_IF_ERROR(connection.start_tls(endpoint));
  KFUSE_RETURN_IF_ERROR(connection.log_in(address));
  return connection;
}

absl::StatusOr<RedisReply> RedisConnection::run(RedisCommand command) {
  deadline_ = std::chrono::steady_clock::now() + timeout_;
  ERR_clear_error();
  KFUSE_RETURN_IF_ERROR(send(command));
  return receive();
}

absl::Status RedisConnection::start_tls(const RedisEndpoint& endpoint) {
  const std::string& host = endpoint.address.host;
  BIO* filter = BIO_new_ssl(endpoint.tls.get(), /*client=*/1);
  stream_.reset(BIO_push(filter, stream_.release()));
  SSL* session = nullptr;
  BIO_get_ssl(filter, &session);
  // The handshake comes with the first write.
  if (session == nullptr || SSL_set1_host(session, host.c_str()) != 1 ||
      (!is_ip_address(host) && SSL_set_tlsext_host_name(session, host.c_str()) != 1)) {
    return unavailable("cannot start TLS: {}", openssl_reason());
  }
  return absl::OkStatus();
}

absl::Status RedisConnection::log_in(const RedisAddress& address) {
  if (!address.user.empty()) {
    KFUSE_RETURN_IF_ERROR(run({"AUTH", address.user, address.password}).status());
  } else if (!address.password.empty()) {
    KFUSE_RETURN_IF_ERROR(run({"AUTH", address.password}).status());
  }
  if (address.database != 0) {
    KFUSE_RETURN_IF_ERROR(run({"SELECT", std::to_string(address.database)}).status());
  }
  return run({"PING"}).status();
}

absl::Status RedisConnection::send(RedisCommand command) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  char* bytes = nullptr;
  const auto size = redisFormatCommandArgv(&bytes, words.size(), words.data(), sizes.data());
  const std::unique_ptr<char, void (*)(char*)> owner(bytes, redisFreeCommand);
  if (size < 0) return unavailable("out of memory");
  last_bytes_ = size;
  for (int done = 0; done < size;) {
    errno = 0;
    const int count = BIO_write(stream_.get(), bytes + done, size - done);
    KFUSE_RETURN_IF_ERROR(after_transfer(count));
    done += std::max(count, 0);
  }
  return absl::OkStatus();
}

absl::StatusOr<RedisReply> RedisConnection::receive() {
  redisReader* reader = context_->reader;
  void* parsed = nullptr;
  while (parsed == nullptr) {
    std::array<char, 16 << 10> block;
    errno = 0;
    const int count = BIO_read(stream_.get(), block.data(), block.size());
    KFUSE_RETURN_IF_ERROR(after_transfer(count));
    last_bytes_ += std::max(count, 0);
    if (count > 0 && (redisReaderFeed(reader, block.data(), count) != REDIS_OK ||
                      redisReaderGetReply(reader, &parsed) != REDIS_OK)) {
      return unavailable("its answer is not Redis's: {}", quote(reader->errstr));
    }
  }
  const std::unique_ptr<void, void (*)(void*)> owner(parsed, freeReplyObject);
  const redisReply& reply = *static_cast<redisReply*>(parsed);
  if (reply.str == nullptr) return RedisReply{.integer = reply.integer};
  const std::string_view text(reply.str, reply.len);
  if (reply.type == REDIS_REPLY_ERROR) return failed_precondition("it answers {}", quote(text));
  return RedisReply{.text = std::string(text)};
}

// Given what a read or a write returned, comes back when the next one is worth trying.
absl::Status RedisConnection::after_transfer(int count) {
  if (count > 0) {
    deadline_ += count * kTimePerByte;
    return absl::OkStatus();
  }
  if (!BIO_should_retry(stream_.get())) return unavailable("{}", openssl_reason());
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
  pollfd socket{.fd = context_->fd, .events = POLLIN};
  if (BIO_should_write(stream_.get())) socket.events = POLLOUT;
  if (TEMP_FAILURE_RETRY(poll(&socket, 1, std::max<int>(left.count(), 0))) > 0) {
    return absl::OkStatus();
  }
  return absl::DeadlineExceededError(fmt::format("no answer in {} ms", timeout_.count()));
}

}  // namespace kfuse
