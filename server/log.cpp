#include "server/log.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "server/log_writer.h"
#include "support/status.h"

namespace kfuse {
namespace {

struct LogSettings {
  LogFormat format = LogFormat::kText;
  LogLevel least = LogLevel::kInfo;
};

LogSettings& log_settings() {
  static LogSettings settings;
  return settings;
}

std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char letter : text) {
    if (letter == '\n') {
      line += "\\n";
    } else if (absl::ascii_iscntrl(letter)) {
      line += fmt::format("\\x{:02x}", letter);
    } else {
      line += letter;
    }
  }
  return line;
}

// The members alone, as write_line puts the time and the level in the same object.
std::string members_of(const nlohmann::ordered_json& object) {
  const std::string text = object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

std::string call_as_text(const CallRecord& call) {
  if (!call.status.ok()) {
    return fmt::format("{} error={} namespace={} peer={} {}", call.method,
                       absl::StatusCodeToString(call.status.code()), call.tenant.name_space,
                       call.peer, on_one_line(message_of(call.status)));
  }
  if (call.key.empty()) return fmt::format("{} namespace={}", call.method, call.tenant.name_space);
  if (call.cache.empty()) {
    return fmt::format("{} key={} namespace={}", call.method, call.key, call.tenant.name_space);
  }
  return fmt::format("{} key={} cache={} nvrtc_compiles={} namespace={} {}", call.method, call.key,
                     call.cache, call.nvrtc_compiles, call.tenant.name_space,
                     call.times.to_string());
}

std::string call_as_json(const CallRecord& call) {
  nlohmann::ordered_json line = {{"call", call.method}, {"namespace", call.tenant.name_space}};
  if (!call.status.ok()) {
    line["error"] = absl::StatusCodeToString(call.status.code());
    line["peer"] = call.peer;
    line["message"] = message_of(call.status);
    return members_of(line);
  }
  if (!call.key.empty()) line["key"] = call.key;
  if (!call.cache.empty()) {
    line["cache"] = call.cache;
    line["nvrtc_compiles"] = call.nvrtc_compiles;
    for (const auto& stage : call.times.stages()) {
      line["ms"][stage.name] = std::round(stage.milliseconds() * 100) / 100;
    }
  }
  return members_of(line);
}

void write_line(LogLevel level, const std::string& line) {
  constexpr std::array kLevels = {"info", "warning", "error"};
  const char* const name = kLevels[static_cast<size_t>(level)];
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  write_log_line(log_settings().format == LogFormat::kJson
                     ? fmt::format(R"({{"time":"{}","level":"{}",{}}})", time, name, line)
                     : fmt::format("{} {} {}", time, name, line));
}

void write_message(LogLevel level, std::string_view message) {
  write_line(level, log_settings().format == LogFormat::kJson ? members_of({{"message", message}})
                                                              : on_one_line(message));
}

}  // namespace

void start_log(LogFormat format, LogLevel least) {
  log_settings() = {format, least};
  gpr_set_log_function([](gpr_log_func_args* event) {
    log_message(LogLevel::kWarning, fmt::format("gRPC: {}", event->message));
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        log_message(LogLevel::kWarning, "protobuf: " + message);
      });
}

void announce(std::string_view message) { write_message(LogLevel::kInfo, message); }

void log_message(LogLevel level, std::string_view message) {
  if (level >= log_settings().least) write_message(level, message);
}

void log_call(const CallRecord& call) {
  const LogLevel failure = absl::IsInternal(call.status) ? LogLevel::kError : LogLevel::kWarning;
  const LogLevel level = call.status.ok() ? LogLevel::kInfo : failure;
  if (level < log_settings().least) return;
  write_line(level,
             log_settings().format == LogFormat::kJson ? call_as_json(call) : call_as_text(call));
}

}  // namespace kfuse
