// Runs the contests of tuning: has each timed by one client, judges the reports, and keeps the
// records of the winners.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache.h"
#include "kfuse/v1/service.pb.h"
#include "server/timing_leases.h"
#include "server/worker.pb.h"

namespace kfuse {

// Where a graph's contests stand, for one client.
struct Standing {
  // All of the response but its survey and its contest.
  v1::TuneResponse response;
  // The contest that the client is to time, if there is one. It holds the lease on `record`.
  const worker::Survey::Contest* contest = nullptr;
  std::string record;
};

// A record is an entry of the cache, so it outlives the server, reaches its replicas and travels in
// bundles. The first report makes it, and no later one changes it. Thread-safe, and what it is
// given must outlive it.
class Referee {
 public:
  Referee(Cache& cache, TimingLeases& leases) : cache_(cache), leases_(leases) {}

  // INVALID_ARGUMENT unless the request names its GPU and its tuner, and has few enough reports.
  static absl::Status check(const v1::TuneRequest& request);

  // Takes in the request's reports, and finds the client its next contest. INVALID_ARGUMENT, and
  // nothing is recorded, if a report does not fit its contest.
  absl::StatusOr<Standing> advance(const std::string& name_space, const worker::Survey& survey,
                                   const v1::TuneRequest& request);

  // Notes that the survey's records for this GPU led to the plan with this key.
  void note_plan(const std::string& name_space, const std::string& key,
                 const worker::Survey& survey, const std::string& gpu_model);
  // The entries of that note and of its records. Without them, the plan is tuned anew.
  std::vector<std::string> entries_behind(const std::string& name_space, const std::string& key);

  // How many records this server has made so far.
  int64_t verdicts() const { return verdicts_; }

 private:
  using Contest = worker::Survey::Contest;

  // These give the position of the winner among the contest's trials.
  std::optional<int> recall(const std::string& record, const Contest& contest);
  std::optional<int> judge(const std::string& record, const Contest& contest,
                           const v1::Report& report, const std::string& tuner);

  Cache& cache_;
  TimingLeases& leases_;
  std::atomic<int64_t> verdicts_ = 0;
};

}  // namespace kfuse
