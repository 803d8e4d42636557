#include "server/grpc_server.h"

#include <grpcpp/alarm.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "kfuse/v1/service.pb.h"
#include "server/exchange.h"
#include "server/listener.h"
#include "support/status.h"

namespace kfuse {
namespace {

void configure_transport(grpc::ServerBuilder& builder, int64_t max_request_size) {
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 4'000);
  // A client looks for new replicas when it loses a connection. Its calls in progress go on.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, 300'000);
  // Peers that never speak, or have vanished during a call, give back what they hold.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 120'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.SetMaxReceiveMessageSize(kLargestRequest);
  // gRPC buffers a message whole before it looks at the size, and inflates one without a bound.
  // Past the quota it resets streams. Its own threads serve only reflection.
  const int64_t buffers = max_request_size + std::max<int64_t>(max_request_size / 4, 128 << 20);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(buffers).SetMaxThreads(8));
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

void run_completions(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
    (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
  }
}

class AsyncServer final : public GrpcServer {
 public:
  AsyncServer(GrpcOptions options, Service& service, Metrics& metrics)
      : options_(std::move(options)),
        reception_{service, metrics, *options_.tokens, CallThreads(options_.max_threads)} {}
  AsyncServer(const AsyncServer&) = delete;

  ~AsyncServer() override {
    drain({});
    if (reception_.queue != nullptr) reception_.queue->Shutdown();
  }

  absl::Status listen() {
    // They also do the work of HTTP/2 and of TLS.
    constexpr int kPollers = 2;
    KFUSE_ASSIGN_OR_RETURN(BoundSockets bound, listen_on(options_.address));
    address_ = bound.address;
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    configure_transport(builder, options_.max_request_size);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        options_.tls ? tls_credentials(options_.tls) : grpc::InsecureServerCredentials());
    builder.RegisterService(&reception_.methods);
    reception_.queue = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    for (int i = 0; i < kPollers; ++i)
      pollers_.emplace_back([this] { run_completions(*reception_.queue); });
    if (server_ == nullptr) return unavailable("gRPC cannot serve with these certificates");
    const auto* described = v1::CompileRequest::descriptor()->file()->service(0);
    server_->GetHealthCheckService()->SetServingStatus(described->full_name(), true);
    await_calls(reception_);
    listener_.emplace(std::move(bound.sockets), [this](int connection) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters given{.fd =
                                                                                        connection};
      acceptor_->HandleNewConnection(&given);
    });
    return absl::OkStatus();
  }

  std::string address() const override { return address_; }

  absl::Status check_health() override {
    const std::lock_guard lock(listener_mutex_);
    if (!listener_) return unavailable("stopping");
    if (!listener_->has_room()) return unavailable("at the limit on open files");
    if (!reception_.service.can_compile()) return unavailable("no worker can be started");
    return reaches_a_thread() ? absl::OkStatus() : unavailable("calls get no thread");
  }

  // gRPC's own graceful stop would also wait out its deadline for any client that is connected but
  // idle.
  void drain(std::chrono::milliseconds limit) override {
    constexpr std::chrono::milliseconds kTimeToSend{500};
    if (server_ == nullptr || reception_.is_draining.exchange(true)) return;
    stop_listening();
    server_->GetHealthCheckService()->Shutdown();
    const auto deadline = std::chrono::steady_clock::now() + limit;
    while (!reception_.calls.is_unused() && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    reception_.is_out_of_time = true;
    server_->Shutdown(std::chrono::system_clock::now() + kTimeToSend);
  }

 private:
  // Sends a probe the way that a call takes.
  bool reaches_a_thread() {
    constexpr std::chrono::seconds kPatience{1};
    const auto arrived = std::make_shared<std::promise<void>>();
    const std::future<void> arrival = arrived->get_future();
    grpc::Alarm alarm;
    alarm.Set(reception_.queue.get(), std::chrono::system_clock::time_point(),
              new Completion([this, arrived](bool) {
                reception_.threads.run([arrived] { arrived->set_value(); });
              }));
    return arrival.wait_for(kPatience) == std::future_status::ready;
  }

  void stop_listening() {
    const std::lock_guard lock(listener_mutex_);
    if (const auto path = options_.address.socket()) unlink(path->c_str());
    listener_.reset();
  }

  const GrpcOptions options_;
  Reception reception_;
  std::string address_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::mutex listener_mutex_;
  std::optional<Listener> listener_;
  std::vector<std::jthread> pollers_;  // Last, so that they stop first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::start(GrpcOptions options, Service& service,
                                                              Metrics& metrics) {
  auto server = std::make_unique<AsyncServer>(std::move(options), service, metrics);
  KFUSE_RETURN_IF_ERROR(server->listen());
  return server;
}

}  // namespace kfuse
