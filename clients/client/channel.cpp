#include "clients/client/channel.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

#include "clients/client/address.h"
#include "clients/client/lifetime.h"
#include "proto/metadata.h"
#include "support/status.h"

// gRPC 1.51 starts its round of the replicas at rand(), and so at the same one in every process.
// The linker sends its calls here, which also leaves the program's own sequence alone.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __wrap_rand() {
  thread_local std::minstd_rand generator(std::random_device{}());
  return std::uniform_int_distribution(0, RAND_MAX)(generator);
}

namespace kfuse {
namespace {

using std::chrono::steady_clock;
using std::chrono::system_clock;

constexpr std::chrono::seconds kConnectTimeout{5};
// gRPC cannot cancel a wait for a channel's state, so the wait comes in parts of this length.
constexpr std::chrono::milliseconds kExitCheckInterval{100};
// Once one replica has connected, the others get as long again, within these bounds.
constexpr std::chrono::milliseconds kShortestMuster{10};
constexpr std::chrono::milliseconds kLongestMuster{100};

namespace grpc_tls = grpc::experimental;

// gRPC's own check of the server's name, which also tells that a handshake has come that far.
class NameVerifier final : public grpc_tls::ExternalCertificateVerifier {
 public:
  explicit NameVerifier(std::shared_ptr<std::atomic<bool>> has_run)
      : has_run_(std::move(has_run)) {}

  bool Verify(grpc_tls::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> callback, grpc::Status* verdict) override {
    *has_run_ = true;
    return names_.Verify(request, std::move(callback), verdict);
  }

  void Cancel(grpc_tls::TlsCustomVerificationCheckRequest* request) override {
    names_.Cancel(request);
  }

 private:
  const std::shared_ptr<std::atomic<bool>> has_run_;
  grpc_tls::HostNameCertificateVerifier names_;
};

std::shared_ptr<grpc::ChannelCredentials> create_credentials(
    const TlsSettings& tls, const std::shared_ptr<std::atomic<bool>>& has_shaken_hands) {
  if (tls.authority.empty()) return grpc::InsecureChannelCredentials();
  grpc_tls::TlsChannelCredentialsOptions options;
  options.watch_root_certs();
  std::vector<grpc_tls::IdentityKeyCertPair> identities;
  if (!tls.key.empty()) {
    identities.push_back({.private_key = tls.key, .certificate_chain = tls.certificate});
    options.watch_identity_key_cert_pairs();
  }
  options.set_certificate_provider(
      std::make_shared<grpc_tls::StaticDataCertificateProvider>(tls.authority, identities));
  options.set_certificate_verifier(NameVerifier::Create<NameVerifier>(has_shaken_hands));
  return grpc_tls::TlsCredentials(options);
}

// gRPC writes to the program's standard error even of a handshake that an exit cuts short. Whatever
// matters to a call is in its status.
void quieten_grpc() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
  gpr_set_log_function([](gpr_log_func_args* event) {
    if (absl::StartsWith(event->message, "assertion failed"))
      fmt::print(stderr, "{}:{}: {}\n", event->file, event->line, event->message);
  });
}

std::shared_ptr<grpc::Channel> create_channel(
    const std::string& address, bool has_exposed_token,
    const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A frozen replica keeps its connections open, but answers no ping.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2'000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 5'000);
  // A new channel must not inherit the back-off of one that failed.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const std::optional<std::string> first = first_of_list(address);
  if (has_exposed_token || is_on_this_host(address) || first) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  // Else gRPC would look for the whole list in the server's certificate.
  if (first) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, *first);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

// By gRPC's rule, a value that is negative or no number forbids a retry.
std::optional<std::chrono::milliseconds> pushback_of(const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find(metadata::kRetryPushback);
  if (found == trailers.end()) return std::nullopt;
  int32_t count = 0;
  const bool is_number = absl::SimpleAtoi({found->second.data(), found->second.size()}, &count);
  return std::chrono::milliseconds(is_number ? count : -1);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Channel>> Channel::open(const ClientSettings& settings) {
  quieten_grpc();
  std::optional<PrivateServer> private_server;
  if (settings.address.empty()) {
    absl::StatusOr<PrivateServer> server = PrivateServer::join(settings.private_server);
    if (!server.ok()) {
      return unavailable("cannot start a private kfuse server: {}", message_of(server.status()));
    }
    private_server = *std::move(server);
  }
  return std::shared_ptr<const Channel>(new Channel(settings, std::move(private_server)));
}

Channel::Channel(const ClientSettings& settings, std::optional<PrivateServer> private_server)
    : private_server_(std::move(private_server)),
      address_(private_server_ ? private_server_->address() : settings.address),
      token_(settings.token),
      uses_tls_(!settings.tls.authority.empty()),
      channel_(create_channel(address_, !token_.empty() && !uses_tls_,
                              create_credentials(settings.tls, has_shaken_hands_))),
      stub_(v1::Compiler::NewStub(channel_)) {}

bool Channel::is_failing() const {
  return channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

Attempt Channel::attempt(const Rpc& rpc, Deadline deadline) const {
  using enum Attempt::Outcome;
  if (!settles(std::min(deadline, steady_clock::now() + kConnectTimeout))) {
    return {kSilent, no_answer(absl::StatusCode::kUnavailable, "connecting timed out")};
  }
  const bool has_connection = !is_failing();
  if (has_connection) *has_shaken_hands_ = false;
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() + (deadline - steady_clock::now()));
  if (!token_.empty()) context.AddMetadata(metadata::kAuthorization, "Bearer " + token_);
  const std::stop_callback cancel(exit_token(), [&] { context.TryCancel(); });
  const grpc::Status answer = rpc(*stub_, context);
  if (answer.ok()) return {kFinal};

  const std::string message = answer.error_message();
  absl::Status error(static_cast<absl::StatusCode>(answer.error_code()), message);
  if (exit_token().stop_requested()) return {kFinal, error};
  // A server that sees the deadline pass first cancels the call.
  if (absl::IsDeadlineExceeded(error) ||
      (absl::IsCancelled(error) && steady_clock::now() >= deadline)) {
    return {kSilent, no_answer(absl::StatusCode::kDeadlineExceeded, "the deadline passed")};
  }
  const std::optional<std::chrono::milliseconds> pushback = pushback_of(context);
  if (pushback && pushback->count() < 0) return {kFinal, error};
  if (pushback) return {absl::IsResourceExhausted(error) ? kBusy : kDeclined, error, *pushback};
  if (absl::IsUnavailable(error) || absl::IsCancelled(error)) {
    if (!has_connection) return connection_failure(message);
    return {kDropped, no_answer(absl::StatusCode::kUnavailable, message)};
  }
  if (absl::IsUnknown(error) && !has_connection) {
    error = invalid_argument("{} is no address that gRPC takes: {}", quote(address_), message);
  }
  // gRPC resets a stream so when the requests that it is receiving fill its buffers.
  if (absl::IsResourceExhausted(error) && absl::StrContains(message, "RST_STREAM"))
    return {kBusy, error};
  // gRPC refuses such a request before the server's own code sees it.
  if (absl::IsResourceExhausted(error) && absl::StrContains(message, "message larger than max")) {
    error = with_context(error, "the request passes the server's limit on message bytes");
  }
  return {kFinal, error};
}

// Whether an attempt to connect ends in time, well or badly. A call would wait out its whole
// deadline for a peer that is silent.
bool Channel::settles(Deadline deadline) const {
  const auto start = steady_clock::now();
  for (bool has_waited = false;; has_waited = true) {
    const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY && has_waited && may_have_replicas(address_)) {
      // Else every short-lived client would call the replica that connects first.
      // A sleep would not do: gRPC advances its connections only in a thread that waits on it.
      const auto muster = std::clamp<std::chrono::nanoseconds>(steady_clock::now() - start,
                                                               kShortestMuster, kLongestMuster);
      channel_->WaitForStateChange(state, system_clock::now() + muster);
    }
    if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) return true;
    if (steady_clock::now() >= deadline || exit_token().stop_requested()) return false;
    channel_->WaitForStateChange(state, system_clock::now() + kExitCheckInterval);
  }
}

absl::Status Channel::no_answer(absl::StatusCode code, std::string_view cause) const {
  return {code, fmt::format("no answer from the kfuse server at {}: {}", quote(address_), cause)};
}

// gRPC gives UNAVAILABLE whatever the cause, but a failure of TLS must not pass for an outage.
Attempt Channel::connection_failure(const std::string& cause) const {
  const auto mentions = [&](const char* words) { return absl::StrContains(cause, words); };
  const auto tls_failure = [&](std::string_view reason) {
    return absl::UnauthenticatedError(fmt::format("TLS with the kfuse server at {} failed: {} ({})",
                                                  quote(address_), reason, cause));
  };
  absl::Status error = no_answer(absl::StatusCode::kUnavailable, cause);
  if (mentions("handshake failed")) {
    error = tls_failure("it has no TLS, or one side does not trust the other's certificate");
  } else if (mentions("Hostname Verification")) {
    error = tls_failure("its certificate is for another name");
  } else if (*has_shaken_hands_) {
    // In TLS 1.3 the server judges the client's certificate after the client's handshake has ended.
    // The server's refusal reads like any closed socket.
    error = tls_failure("it needs a client's certificate that it trusts");
  } else if (!uses_tls_ && mentions("Socket closed")) {
    error = no_answer(error.code(), cause + "; if it uses TLS, set KFUSE_TLS_CA");
  }
  return {Attempt::Outcome::kRefused, error};
}

}  // namespace kfuse
