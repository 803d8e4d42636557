#include "server/assembly.h"

#include <utility>

#include "cache/folder.h"
#include "cache/redis_tier.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse {
namespace {

// How long a replica that died or hangs holds up the kernels that it had begun.
constexpr std::chrono::seconds kLeaseTerm{4};

absl::StatusOr<RedisEndpoint> read_redis_endpoint(const ServerFlags::Deployment& flags) {
  KFUSE_ASSIGN_OR_RETURN(RedisAddress address, RedisAddress::parse(flags.redis));
  if (const std::filesystem::path& file = flags.redis_password_file; !file.empty()) {
    KFUSE_ASSIGN_OR_RETURN(const std::vector<Line> lines, read_lines(file));
    if (lines.size() != 1) {
      return invalid_argument("{} must hold the password on one line, which does not start with #",
                              quote(file.native()));
    }
    address.password = lines[0].text;
  }
  return RedisEndpoint::create(std::move(address), flags.redis_tls, flags.redis_timeout);
}

absl::StatusOr<std::shared_ptr<Redis>> connect_redis(const ServerFlags::Deployment& flags,
                                                     Metrics& metrics) {
  const RedisTls& tls = flags.redis_tls;
  KFUSE_ASSIGN_OR_RETURN(const auto endpoint,
                         Reloaded<RedisEndpoint>::open(
                             "Redis's password and certificates",
                             {flags.redis_password_file, tls.authority, tls.certificate, tls.key},
                             [flags] { return read_redis_endpoint(flags); }));
  const auto locate = [endpoint] { return *endpoint->get(); };
  return std::make_shared<Redis>(locate, [&metrics](const absl::Status& health) {
    metrics.set_redis_up(health.ok());
    if (health.ok()) return log_message(LogLevel::kInfo, "Redis is up");
    log_message(LogLevel::kWarning, fmt::format("Redis is down: {}", message_of(health)));
  });
}

void report_failure(Metrics& metrics, std::string_view tier, const absl::Status& error) {
  metrics.count_failure(tier);
  log_message(LogLevel::kWarning, fmt::format("cache tier {}: {}", tier, message_of(error)));
}

absl::StatusOr<Cache> open_cache(const ServerFlags& flags, std::unique_ptr<Tier> shared,
                                 Metrics& metrics) {
  std::filesystem::path folder = flags.cache_dir;
  if (folder.empty()) {
    KFUSE_ASSIGN_OR_RETURN(folder, default_cache_folder());
  }
  Cache::Listener listener{
      .on_hit = [&metrics](const Tier& tier) { metrics.count_hit(tier.name()); },
      .on_failure =
          [&metrics](const Tier& tier, const absl::Status& error) {
            report_failure(metrics, tier.name(), error);
          }};
  KFUSE_ASSIGN_OR_RETURN(
      Cache cache, Cache::open(folder, flags.cache_size, std::move(shared), std::move(listener)));
  for (const std::unique_ptr<Tier>& tier : cache.tiers()) metrics.add_tier(tier->name());
  return cache;
}

Command worker_command(const ServerFlags& flags) {
  // /proc/self/exe is this very build, even after an upgrade has replaced its file.
  Command command{"/proc/self/exe", {"kfuse-server", "--worker"}};
  for (const auto& library : flags.nvrtc)
    command.arguments.push_back("--nvrtc=" + library.native());
  return command;
}

absl::StatusOr<ServerTls> read_server_tls(const ServerFlags::Deployment& flags) {
  ServerTls tls;
  KFUSE_ASSIGN_OR_RETURN(tls.identity, read_identity(flags.tls_cert, flags.tls_key));
  if (flags.tls_client_ca.empty()) return tls;
  KFUSE_ASSIGN_OR_RETURN(tls.client_authorities, read_certificates(flags.tls_client_ca));
  return tls;
}

}  // namespace

absl::StatusOr<GrpcOptions> assemble_grpc_options(const ServerFlags& all_flags) {
  const ServerFlags::Deployment& flags = all_flags.deployment;
  KFUSE_ASSIGN_OR_RETURN(ListenAddress address, ListenAddress::parse(flags.listen));
  GrpcOptions options{.address = std::move(address),
                      .max_request_size = all_flags.max_request_size,
                      .max_threads = all_flags.call_threads};
  const auto read_tokens = [file = flags.tokens_file]() -> absl::StatusOr<Tokens> {
    return file.empty() ? Tokens() : Tokens::read(file);
  };
  KFUSE_ASSIGN_OR_RETURN(options.tokens,
                         Reloaded<Tokens>::open("the tokens", {flags.tokens_file}, read_tokens));
  if (options.tokens->get()->namespaces().empty()) {
    return invalid_argument("{} has no token", quote(flags.tokens_file.native()));
  }
  if (!flags.tls_cert.empty() || !flags.tls_key.empty()) {
    KFUSE_ASSIGN_OR_RETURN(
        options.tls, Reloaded<ServerTls>::open("the certificates",
                                               {flags.tls_cert, flags.tls_key, flags.tls_client_ca},
                                               [flags] { return read_server_tls(flags); }));
  } else if (!flags.tls_client_ca.empty()) {
    return invalid_argument("--tls-client-ca needs --tls-cert and --tls-key");
  }
  if (options.address.is_local()) return options;
  if (flags.tokens_file.empty() && flags.tls_client_ca.empty() && !flags.allow_unauthenticated) {
    return failed_precondition(
        "other hosts can reach {}: give --tokens-file or --tls-client-ca, or else "
        "--allow-unauthenticated",
        quote(flags.listen));
  }
  if (!options.tls) {
    log_message(LogLevel::kWarning,
                "without --tls-cert, the network can read tokens and alter kernels");
  }
  return options;
}

absl::StatusOr<std::unique_ptr<Service>> assemble_service(const ServerFlags& flags,
                                                          Metrics& metrics) {
  KFUSE_ASSIGN_OR_RETURN(NvrtcSet compilers, NvrtcSet::load(flags.nvrtc));
  std::unique_ptr<Tier> shared;
  Service::Fleet fleet;
  if (!flags.deployment.redis.empty()) {
    KFUSE_ASSIGN_OR_RETURN(FleetKeys keys, FleetKeys::read(flags.deployment.fleet_key_file));
    KFUSE_ASSIGN_OR_RETURN(fleet.redis, connect_redis(flags.deployment, metrics));
    shared = std::make_unique<RedisTier>(
        fleet.redis, std::move(keys),
        [&metrics](const absl::Status& error) { report_failure(metrics, "redis", error); });
    fleet.leases =
        std::make_unique<Leases>(fleet.redis, kLeaseTerm, [&metrics](const absl::Status& refusal) {
          metrics.count_failure("redis");
          log_message(LogLevel::kWarning,
                      fmt::format("cannot take a lease: {}", message_of(refusal)));
        });
  }
  KFUSE_ASSIGN_OR_RETURN(Cache cache, open_cache(flags, std::move(shared), metrics));
  const Service::Options options{
      .worker = {worker_command(flags), flags.compile_timeout, flags.worker_memory},
      .workers = flags.workers,
      .max_queue = flags.max_queue,
      // The other threads are left for hits.
      .max_waiting_calls = flags.call_threads * 7 / 8,
      .max_request_size = flags.max_request_size};
  return std::make_unique<Service>(std::move(cache), std::move(fleet), std::move(compilers),
                                   options);
}

}  // namespace kfuse
