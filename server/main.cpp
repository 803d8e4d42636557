// kfuse-server: the life of the process.

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "proto/private_folder.h"
#include "server/assembly.h"
#include "server/flags.h"
#include "server/jobs.h"
#include "server/log.h"
#include "server/log_writer.h"
#include "server/monitor.h"
#include "server/private_mode.h"
#include "server/worker_heap.h"
#include "support/status.h"

namespace kfuse {
namespace {

// Threads inherit the mask, so when this comes before any of them only sigwait sees the signals.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away, and so may Redis.
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is one more way for the disk to fail.
  // By default there are 8 for each of the host's cores, and each keeps what it once needed.
  mallopt(M_ARENA_MAX, 4);
  // Else it would rise to 32 MiB, and the arenas would keep the room of large messages.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  // Each client takes a descriptor, and the usual soft limit is 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

absl::Status run_worker(const ServerFlags& flags) {
  prctl(PR_SET_NAME, "kfuse-worker");
  keep_freed_memory();
  KFUSE_ASSIGN_OR_RETURN(const NvrtcSet compilers, NvrtcSet::load(flags.nvrtc));
  serve_jobs(compilers);
  return absl::OkStatus();
}

absl::Status serve(const ServerFlags& flags, const sigset_t& stop_signals) {
  const ServerFlags::Deployment& deployment = flags.deployment;
  Metrics metrics;
  KFUSE_ASSIGN_OR_RETURN(const GrpcOptions options, assemble_grpc_options(flags));
  KFUSE_ASSIGN_OR_RETURN(const auto service, assemble_service(flags, metrics));
  KFUSE_ASSIGN_OR_RETURN(const auto server, GrpcServer::start(options, *service, metrics));
  std::unique_ptr<Monitor> monitor;
  if (!deployment.metrics_listen.empty()) {
    Monitor::Sources sources{
        .metrics =
            [&] { return metrics.render(service->load(), options.tokens->get()->namespaces()); },
        .health = [&] { return server->check_health(); }};
    KFUSE_ASSIGN_OR_RETURN(monitor, Monitor::start(deployment.metrics_listen, std::move(sources)));
    announce("metrics on " + monitor->address());
  }
  announce("listening on " + server->address());

  int received = 0;
  sigwait(&stop_signals, &received);
  announce("stopping");
  server->drain(deployment.drain_timeout);
  return absl::OkStatus();
}

absl::Status run_server(ServerFlags flags) {
  const sigset_t stop_signals = block_stop_signals();
  prepare_process();
  if (!flags.private_folder.empty()) {
    KFUSE_ASSIGN_OR_RETURN(const PrivateRole role, launch_private_server(flags.private_folder));
    if (role == PrivateRole::kLauncher) return absl::OkStatus();
    flags.deployment.listen = fmt::format("unix:{}", private_folder::kSocket);
  }
  start_log(flags.deployment.log_format, flags.deployment.log_level);
  absl::Status status = serve(flags, stop_signals);
  flush_log(std::chrono::seconds(1));
  return status;
}

}  // namespace
}  // namespace kfuse

// NOLINTNEXTLINE(bugprone-exception-escape): CLI11 throws elsewhere only if flags are misdeclared.
int main(int argc, char** argv) {
  const auto parsed = kfuse::parse_server_flags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& flags = std::get<kfuse::ServerFlags>(parsed);
  const absl::Status status = flags.is_worker ? kfuse::run_worker(flags) : kfuse::run_server(flags);
  if (status.ok()) return EXIT_SUCCESS;
  // The client introduces a private server's error itself.
  fmt::print(stderr, "{}{}\n", flags.private_folder.empty() ? "kfuse-server: " : "",
             kfuse::message_of(status));
  return EXIT_FAILURE;
}
