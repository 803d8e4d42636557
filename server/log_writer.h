// Writes lines to standard error, and never waits for its reader. Thread-safe.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace kfuse {

// A line that cannot be written at once waits in memory. It is dropped if 4 MiB wait already.
void write_log_line(std::string line);

// How many have been dropped so far.
int64_t dropped_log_lines();

// Returns when no line waits any more, or after `limit`.
void flush_log(std::chrono::milliseconds limit);

}  // namespace kfuse
