// Times the stages of one request, for its log line and the metrics.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse {

// A stopwatch with laps, started when it is made. For one thread.
class StageTimes {
 public:
  using Clock = std::chrono::steady_clock;

  struct Stage {
    std::string name;
    Clock::duration time;

    double milliseconds() const { return std::chrono::duration<double, std::milli>(time).count(); }
  };

  // Charges the time since the last lap to `stage`, but for the `parts` of it that were timed
  // elsewhere, which keep their own names.
  void lap(std::string_view stage, std::span<const Stage> parts = {});

  // The stages are in the order in which they first ran.
  const std::vector<Stage>& stages() const { return stages_; }

  // "validate=0.02ms hash=0.01ms ..."
  std::string to_string() const;

 private:
  void charge(std::string_view stage, Clock::duration time);

  Clock::time_point last_ = Clock::now();
  std::vector<Stage> stages_;
};

}  // namespace kfuse
