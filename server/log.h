// The server's log: lines of text or of JSON on standard error. Whatever a line holds, it stays one
// line. All but start_log are thread-safe.
#pragma once

#include <cstdint>
#include <string_view>

#include "server/call_record.h"

namespace kfuse {

enum class LogFormat : uint8_t { kText, kJson };
enum class LogLevel : uint8_t { kInfo, kWarning, kError };

// Lines below `least` are left out. What gRPC and protobuf have to say goes here too.
void start_log(LogFormat format, LogLevel least);

// Writes the line whatever `least` is, for what scripts wait on.
void announce(std::string_view message);

void log_message(LogLevel level, std::string_view message);
void log_call(const CallRecord& call);

}  // namespace kfuse
