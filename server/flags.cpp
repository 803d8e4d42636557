#include "server/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <map>

#include "codegen/nvrtc/nvrtc.h"
#include "server/allowance.h"
#include "server/grpc_server.h"

namespace kfuse {
namespace {

// Declares the flags of one section of the help.
struct FlagGroup {
  CLI::Option* place(CLI::Option* option) const {
    const std::string name = absl::StrReplaceAll(option->get_single_name(), {{"-", "_"}});
    return option->group(title)->envname("KFUSE_" + absl::AsciiStrToUpper(name));
  }

  template <typename T>
  CLI::Option* add(const char* name, const char* type, T& value, const char* help) const {
    return place(app.add_option(name, value, help))->type_name(type);
  }

  void add_count(const char* name, int& value, int most, const char* help) const {
    add(name, "N", value, help)->check(CLI::Range(1, most).description(""))->capture_default_str();
  }

  void add_seconds(const char* name, std::chrono::milliseconds& value, const char* help) const {
    using Seconds = std::chrono::duration<double>;
    const auto set = [name, &value](double seconds) {
      const bool is_sane = seconds >= 0.001 && Seconds(seconds) < std::chrono::days(1);
      if (!is_sane) throw CLI::ValidationError(name, "it must be from 0.001 seconds to a day");
      value = std::chrono::round<std::chrono::milliseconds>(Seconds(seconds));
    };
    place(app.add_option_function<double>(name, set, help))
        ->type_name("SECONDS")
        ->default_str(fmt::format("{}", Seconds(value).count()));
  }

  template <typename T>
  CLI::Option* add_size(const char* name, T& value, int64_t most, const char* help) const {
    return add(name, "SIZE", value, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->check(CLI::Range(int64_t{0}, most).description(""));
  }

  template <typename T>
  void add_choice(const char* name, T& value, const std::map<std::string, T>& choices,
                  const char* help) const {
    const auto choose = [&value, choices](const std::string& text) { value = choices.at(text); };
    place(app.add_option_function<std::string>(name, choose, help))
        ->type_name("")
        ->check(CLI::IsMember(choices));
  }

  CLI::App& app;
  const char* title;
};

void declare_basics(const FlagGroup& group, ServerFlags& flags) {
  group
      .add("--listen", "ADDR", flags.deployment.listen,
           "HOST:PORT (port 0 picks a free one) or unix:PATH")
      ->capture_default_str();
  group.add("--cache-dir", "DIR", flags.cache_dir, "The cache's folder; by default ~/.cache/kfuse");
  group.add_size("--cache-size", flags.cache_size, INT64_MAX,
                 "The most that the folder holds; by default as before, or 4GiB");
  group.add_count("--workers", flags.workers, 256, "How many processes compile at once");
  group.add("--nvrtc", "PATH", flags.nvrtc, "NVRTC's shared libraries, parted by colons")
      ->default_str(default_nvrtc_path())
      ->delimiter(':')
      ->allow_extra_args(false);
}

void declare_safety(const FlagGroup& group, ServerFlags::Deployment& flags) {
  group.add("--tokens-file", "FILE", flags.tokens_file, "Lines of NAMESPACE TOKEN");
  group.add("--tls-cert", "FILE", flags.tls_cert, "The server's certificate chain, in PEM");
  group.add("--tls-key", "FILE", flags.tls_key, "Its private key");
  group.add("--tls-client-ca", "FILE", flags.tls_client_ca,
            "Admit only clients whose certificates these authorities signed");
  group.place(
      group.app.add_flag("--allow-unauthenticated", flags.allow_unauthenticated,
                         "Listen off loopback with neither tokens nor client certificates"));
}

void declare_fleet(const FlagGroup& group, ServerFlags::Deployment& flags) {
  group.add("--redis", "URL", flags.redis,
            "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS");
  group.add("--redis-password-file", "FILE", flags.redis_password_file, "Holds Redis's password");
  group.add("--redis-ca", "FILE", flags.redis_tls.authority,
            "The authorities of Redis's certificate; by default the system's");
  group.add("--redis-cert", "FILE", flags.redis_tls.certificate, "A certificate to show Redis");
  group.add("--redis-key", "FILE", flags.redis_tls.key, "Its private key");
  group.add_seconds("--redis-timeout", flags.redis_timeout, "A slower Redis counts as down");
  group.add("--fleet-key-file", "FILE", flags.fleet_key_file,
            "The keys that authenticate entries in Redis, one a line; the first seals");
}

void declare_limits(const FlagGroup& group, ServerFlags& flags) {
  group.add_size("--max-request-size", flags.max_request_size, kLargestRequest, "Of one message")
      ->default_str(fmt::format("{}MiB", flags.max_request_size >> 20));
  group.add_count("--max-queue", flags.max_queue, 10'000, "Different graphs being compiled");
  group.add_seconds("--compile-timeout", flags.compile_timeout,
                    "For one graph's passes, or one kernel");
  group.add_size("--worker-memory", flags.worker_memory, INT64_MAX,
                 "Of one worker; by default its part of the cgroup's, at most 4GiB");
}

void declare_operations(const FlagGroup& group, ServerFlags::Deployment& flags) {
  group.add("--metrics-listen", "ADDR", flags.metrics_listen,
            "Serve /metrics and /healthz over HTTP on this HOST:PORT");
  group.add_choice("--log-format", flags.log_format,
                   {{"text", LogFormat::kText}, {"json", LogFormat::kJson}}, "By default text");
  group.add_choice(
      "--log-level", flags.log_level,
      {{"info", LogLevel::kInfo}, {"warning", LogLevel::kWarning}, {"error", LogLevel::kError}},
      "By default info, which is a line for each call");
  group.add_seconds("--drain-timeout", flags.drain_timeout, "For calls in progress, after SIGTERM");
}

}  // namespace

std::variant<ServerFlags, int> parse_server_flags(int argc, char** argv) {
  const Allowance allowance = Allowance::read();
  ServerFlags flags{.workers = allowance.default_workers(),
                    .max_request_size = allowance.default_request_size()};
  CLI::App app("Compiles op graphs to fused CUDA kernels, over gRPC.", "kfuse-server");
  app.set_version_flag("--version", KFUSE_VERSION);
  declare_basics({app, "Options"}, flags);
  declare_safety({app, "Safety"}, flags.deployment);
  declare_fleet({app, "Fleet"}, flags.deployment);
  declare_limits({app, "Limits"}, flags);
  declare_operations({app, "Operations"}, flags.deployment);
  app.add_flag("--worker", flags.is_worker)->group("");
  app.add_option("--private", flags.private_folder)->group("");
  CLI11_PARSE(app, argc, argv);
  if (flags.worker_memory == 0)
    flags.worker_memory = allowance.default_worker_memory(flags.workers);
  flags.call_threads = allowance.call_threads(flags.workers);
  if (flags.nvrtc.empty()) flags.nvrtc = {default_nvrtc_path()};
  if (!flags.private_folder.empty()) flags.deployment = {};
  return flags;
}

}  // namespace kfuse
