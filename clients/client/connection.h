// Makes whole calls: retries them, and spares the process a server that is known to be out.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "clients/client/channel.h"
#include "clients/client/settings.h"

namespace kfuse {

// Thread-safe. What one learns of an address, all the process's connections to that address know.
class Connection {
 public:
  // `settings` are what `options` gave.
  Connection(ClientSettings settings, ClientOptions options)
      : settings_(std::move(settings)), options_(std::move(options)), current_(settings_) {}
  Connection(const Connection&) = delete;
  ~Connection();

  const ClientSettings& settings() const { return settings_; }

  // If this times out, another thread goes on repeating `rpc`.
  absl::Status call(const Rpc& rpc);

  // The build of the server, unless it has told this connection already, does not answer at once or
  // is not the compiler that `pin` names. A server that gave no answer is asked again after a
  // minute.
  std::optional<std::string> ask_build(const std::string& pin);
  // The server has told its build in some other answer.
  void note_build_is_known() { next_question_ = Deadline::max(); }
  bool knows_build() const { return next_question_.load() == Deadline::max(); }

 private:
  using SharedChannel = std::shared_ptr<const Channel>;

  absl::Status call_with_retries(const Rpc& rpc, Deadline deadline);
  absl::Status try_once(const Rpc& rpc, std::chrono::nanoseconds patience);
  ClientSettings current();
  bool renew_credentials(const ClientSettings& refused);
  absl::StatusOr<SharedChannel> find_channel();
  void forget_channel(const SharedChannel& failed);

  const ClientSettings settings_;
  const ClientOptions options_;
  std::atomic<Deadline> next_question_;
  std::mutex mutex_;
  // The settings, with the token and the certificates as they were last read.
  ClientSettings current_;
  SharedChannel channel_;
};

}  // namespace kfuse
