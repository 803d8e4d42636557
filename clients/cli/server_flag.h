// The flag of every command that calls a server.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace kfuse::cli {

inline void declare_server_flag(CLI::App& command, std::string& server) {
  command
      .add_option("--server", server,
                  "HOST:PORT or unix:PATH; by default $KFUSE_SERVER, else a private server")
      ->type_name("ADDR");
}

}  // namespace kfuse::cli
