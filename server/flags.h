// kfuse-server's command line and environment, parsed. docs/server.md gives the meaning of each.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cache/redis_connection.h"
#include "server/log.h"

namespace kfuse {

// Text that is empty was not given.
struct ServerFlags {
  // What a private server disregards, as its environment may be meant for another.
  struct Deployment {
    std::string listen = "127.0.0.1:7433";
    std::filesystem::path tokens_file;
    std::filesystem::path tls_cert;
    std::filesystem::path tls_key;
    std::filesystem::path tls_client_ca;
    bool allow_unauthenticated = false;

    std::string redis;
    std::filesystem::path redis_password_file;
    RedisTls redis_tls;
    std::chrono::milliseconds redis_timeout{500};
    std::filesystem::path fleet_key_file;

    std::string metrics_listen;
    LogFormat log_format = LogFormat::kText;
    LogLevel log_level = LogLevel::kInfo;
    std::chrono::milliseconds drain_timeout{25'000};
  } deployment;

  std::filesystem::path cache_dir;
  std::optional<int64_t> cache_size;
  int workers = 0;
  std::vector<std::filesystem::path> nvrtc;

  int64_t max_request_size = 0;
  int max_queue = 1024;
  std::chrono::milliseconds compile_timeout{120'000};
  int64_t worker_memory = 0;
  int call_threads = 0;  // No flag sets it.

  // Only kfuse itself passes these.
  bool is_worker = false;
  std::filesystem::path private_folder;
};

// The flags, or the status to exit with once help or an error has been printed.
std::variant<ServerFlags, int> parse_server_flags(int argc, char** argv);

}  // namespace kfuse
