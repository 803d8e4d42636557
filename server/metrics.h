// What the server tells Prometheus. docs/server.md lists the metrics.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "server/call_record.h"
#include "server/service.h"

namespace kfuse {

// Thread-safe. No label holds a caller's text, so their number is bounded.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&) = delete;
  ~Metrics();

  void count_call(const CallRecord& call);
  // Shows the tier's counters, at zero, before anything has happened to it.
  void add_tier(std::string_view tier);
  void count_hit(std::string_view tier);
  void count_failure(std::string_view tier);
  void set_redis_up(bool is_up);

  // Writes the metrics in Prometheus's text format.
  // Each of `namespaces` is shown even while it is idle.
  std::string render(Service::Load load, const std::set<std::string>& namespaces) const;

 private:
  struct Families;

  const std::unique_ptr<Families> families_;
};

}  // namespace kfuse
