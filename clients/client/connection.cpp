#include "clients/client/connection.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <map>
#include <new>
#include <random>
#include <thread>
#include <tuple>
#include <utility>

#include "clients/client/lifetime.h"
#include "support/status.h"

namespace kfuse {
namespace {

using Outcome = Attempt::Outcome;

constexpr std::chrono::milliseconds kFirstBackoff{50};
constexpr int kMostDoublings = 5;
constexpr std::chrono::milliseconds kRepeatPause{250};

// What the process knows of one address, under one pin of the compiler.
struct Health {
  // A request that timed out is being repeated.
  std::atomic<bool> is_silent = false;
  // The outcome on which the last call gave up, or kFinal. A call that meets it does not retry.
  std::atomic<Outcome> given_up_on = Outcome::kFinal;
};

// The record is never destroyed.
Health& health_of(const std::string& address, const std::string& pin) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::map<std::pair<std::string, std::string>, Health>;
  const std::lock_guard lock(mutex);
  return known[{address, pin}];
}

int most_attempts(Outcome outcome) {
  if (outcome == Outcome::kBusy) return std::numeric_limits<int>::max();
  return outcome == Outcome::kDeclined ? 16 : 6;
}

// From once to twice the longer of the server's wish and a time that doubles with each attempt.
// A call that was declined waits for nothing to change: it only moves on to the next replica.
std::chrono::nanoseconds backoff(const Attempt& attempt, int attempts) {
  const int doublings =
      attempt.outcome == Outcome::kDeclined ? 0 : std::min(attempts - 1, kMostDoublings);
  const std::chrono::nanoseconds least =
      std::max(attempt.pushback, kFirstBackoff * (1 << doublings));
  std::random_device source;  // The ranks of a job share their seeds.
  return least +
         std::chrono::nanoseconds(std::uniform_int_distribution<int64_t>(0, least.count())(source));
}

// Returns once a call would no longer wait in vain. Only the request that timed out can show that:
// a server may answer others and still be stuck.
void repeat_until_answered(const ClientSettings& settings, const Rpc& rpc) {
  // The deadline grows, since the request may simply need more time than it was given.
  std::chrono::nanoseconds patience = 2 * settings.timeout;
  do {
    const auto channel = Channel::open(settings);
    if (!channel.ok()) return;
    const Deadline deadline = std::chrono::steady_clock::now() + patience;
    const Outcome outcome = (*channel)->attempt(rpc, deadline).outcome;
    if (outcome != Outcome::kSilent && outcome != Outcome::kDropped) return;
    if (std::chrono::steady_clock::now() >= deadline) patience *= 2;
  } while (sleep_unless_exiting(kRepeatPause));
}

absl::Status silence_of(const Channel& channel) {
  return unavailable("no answer from the kfuse server at {} since an earlier call timed out",
                     quote(channel.address()));
}

void note_silence(Health& health, const ClientSettings& settings, const Rpc& rpc) {
  if (health.is_silent.exchange(true)) return;
  std::thread([&health, settings, rpc] {
    if (const ExitDelay delay; delay.status().ok()) repeat_until_answered(settings, rpc);
    health.is_silent = false;
  }).detach();
}

}  // namespace

Connection::~Connection() {
  // Leaks the channel on purpose.
  if (has_inherited_grpc()) std::ignore = new (std::nothrow) auto(std::move(channel_));
}

absl::Status Connection::call(const Rpc& rpc) {
  KFUSE_RETURN_IF_ERROR(claim_grpc());
  const Deadline deadline = std::chrono::steady_clock::now() + settings_.timeout;
  const ClientSettings used = current();
  const absl::Status status = call_with_retries(rpc, deadline);
  const bool may_pass = absl::IsUnauthenticated(status) && renew_credentials(used);
  return may_pass ? call_with_retries(rpc, deadline) : status;
}

std::optional<std::string> Connection::ask_build(const std::string& pin) {
  constexpr std::chrono::seconds kPatience{2};
  constexpr std::chrono::minutes kPause{1};
  const Deadline now = std::chrono::steady_clock::now();
  if (now < next_question_.load()) return std::nullopt;
  v1::CapabilitiesResponse answer;
  const absl::Status status =
      try_once([&](v1::Compiler::Stub& stub,
                   auto& context) { return stub.Capabilities(&context, {}, &answer); },
               std::min<std::chrono::nanoseconds>(kPatience, settings_.timeout));
  if (status.ok() && (pin.empty() || absl::EqualsIgnoreCase(pin, answer.compiler_hash()))) {
    return answer.build();
  }
  next_question_ = now + kPause;
  return std::nullopt;
}

// Makes one attempt, whose failure has no bearing on other calls.
absl::Status Connection::try_once(const Rpc& rpc, std::chrono::nanoseconds patience) {
  KFUSE_RETURN_IF_ERROR(claim_grpc());
  KFUSE_ASSIGN_OR_RETURN(const SharedChannel channel, find_channel());
  if (health_of(channel->address(), settings_.compiler_hash).is_silent) return silence_of(*channel);
  const Attempt attempt = channel->attempt(rpc, std::chrono::steady_clock::now() + patience);
  if (attempt.outcome != Outcome::kFinal) forget_channel(channel);
  return attempt.status;
}

absl::Status Connection::call_with_retries(const Rpc& rpc, Deadline deadline) {
  SharedChannel channel;  // Outside the loop, so that a private server stays claimed between tries.
  for (int attempts = 1;; ++attempts) {
    KFUSE_ASSIGN_OR_RETURN(channel, find_channel());
    Health& health = health_of(channel->address(), settings_.compiler_hash);
    if (health.is_silent) return silence_of(*channel);
    const Attempt attempt = channel->attempt(rpc, deadline);
    // All the replicas that this channel knows may be stopping. A new one resolves the name again.
    const bool is_in_doubt =
        attempt.outcome == Outcome::kSilent || attempt.outcome == Outcome::kDropped;
    if (is_in_doubt || channel->is_failing()) forget_channel(channel);
    if (attempt.outcome == Outcome::kSilent) note_silence(health, current(), rpc);
    if (attempt.outcome == Outcome::kFinal || attempt.outcome == Outcome::kSilent) {
      health.given_up_on = Outcome::kFinal;
      return attempt.status;
    }
    const std::chrono::nanoseconds pause = backoff(attempt, attempts);
    // An attempt that had no time left would make the server seem silent.
    const bool has_time = std::chrono::steady_clock::now() + 2 * pause < deadline;
    if (has_time && attempts < most_attempts(attempt.outcome) &&
        attempt.outcome != health.given_up_on && sleep_unless_exiting(pause)) {
      continue;
    }
    health.given_up_on = attempt.outcome;
    if (attempt.outcome != Outcome::kBusy) return attempt.status;
    return absl::DeadlineExceededError(fmt::format("the kfuse server at {} stays busy: {}",
                                                   quote(channel->address()),
                                                   message_of(attempt.status)));
  }
}

ClientSettings Connection::current() {
  const std::lock_guard lock(mutex_);
  return current_;
}

// A job may outlive its token and its certificates. Returns whether their files now hold others.
bool Connection::renew_credentials(const ClientSettings& refused) {
  const absl::StatusOr<ClientSettings> fresh = read_client_settings(settings_.address, options_);
  if (!fresh.ok() || fresh->address != refused.address ||
      (fresh->token == refused.token && fresh->tls == refused.tls)) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  current_.token = fresh->token;
  current_.tls = fresh->tls;
  channel_ = nullptr;
  return true;
}

absl::StatusOr<Connection::SharedChannel> Connection::find_channel() {
  const std::lock_guard lock(mutex_);
  // One that is failing would refuse calls until its back-off ends, though the server were up.
  if (channel_ == nullptr || channel_->is_failing()) {
    KFUSE_ASSIGN_OR_RETURN(channel_, Channel::open(current_));
  }
  return channel_;
}

void Connection::forget_channel(const SharedChannel& failed) {
  const std::lock_guard lock(mutex_);
  if (channel_ == failed) channel_ = nullptr;  // Else another thread has replaced it.
}

}  // namespace kfuse
