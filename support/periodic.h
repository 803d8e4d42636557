// A thread that does one chore again and again.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace kfuse {

// Calls `chore` after each pause of `interval`, until the thread is destroyed.
inline std::jthread repeat_every(std::chrono::milliseconds interval, std::function<void()> chore) {
  return std::jthread([interval, chore = std::move(chore)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) chore();
  });
}

}  // namespace kfuse
