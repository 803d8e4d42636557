#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <vector>

#include "server/log_writer.h"

namespace kfuse {
namespace {

// It serves for a counter and for a gauge.
prometheus::ClientMetric sample_of(auto value) {
  prometheus::ClientMetric sample;
  sample.counter.value = sample.gauge.value = static_cast<double>(value);
  return sample;
}

}  // namespace

struct Metrics::Families {
  using Counters = prometheus::Family<prometheus::Counter>;

  Counters& counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Counters& calls = counters("kfuse_calls_total", "Calls that have ended");
  Counters& plans = counters("kfuse_plans_total", "Plans returned, by how the call got its own");
  Counters& hits = counters("kfuse_cache_hits_total", "Entries that a tier had");
  Counters& failures = counters("kfuse_cache_failures_total", "Failures and bad entries of a tier");
  prometheus::Family<prometheus::Gauge>& redis_up = prometheus::BuildGauge()
                                                        .Name("kfuse_redis_up")
                                                        .Help("Whether Redis answers")
                                                        .Register(registry);
  prometheus::Family<prometheus::Histogram>& stages = prometheus::BuildHistogram()
                                                          .Name("kfuse_stage_seconds")
                                                          .Help("Time that calls spent in a stage")
                                                          .Register(registry);
  const prometheus::Histogram::BucketBoundaries seconds = {1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3,
                                                           1,    3,    10,   30,   100};
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::count_call(const CallRecord& call) {
  const std::string code = absl::StatusCodeToString(call.status.code());
  const std::string& name_space = call.tenant.name_space;
  families_->calls
      .Add({{"method", std::string(call.method)}, {"code", code}, {"namespace", name_space}})
      .Increment();
  if (call.status.ok() && !call.cache.empty()) {
    families_->plans.Add({{"cache", std::string(call.cache)}, {"namespace", name_space}})
        .Increment();
  }
  for (const StageTimes::Stage& stage : call.times.stages()) {
    families_->stages.Add({{"stage", stage.name}}, families_->seconds)
        .Observe(stage.milliseconds() / 1000);
  }
}

void Metrics::add_tier(std::string_view tier) {
  families_->hits.Add({{"tier", std::string(tier)}});
  families_->failures.Add({{"tier", std::string(tier)}});
}

void Metrics::count_hit(std::string_view tier) {
  families_->hits.Add({{"tier", std::string(tier)}}).Increment();
}

void Metrics::count_failure(std::string_view tier) {
  families_->failures.Add({{"tier", std::string(tier)}}).Increment();
}

void Metrics::set_redis_up(bool is_up) { families_->redis_up.Add({}).Set(is_up ? 1 : 0); }

std::string Metrics::render(Service::Load load, const std::set<std::string>& namespaces) const {
  using enum prometheus::MetricType;
  std::vector<prometheus::MetricFamily> all = families_->registry.Collect();
  const auto add = [&](prometheus::MetricType type, const char* name, const char* help,
                       int64_t value) { all.push_back({name, help, type, {sample_of(value)}}); };
  const auto add_each = [&](prometheus::MetricType type, const char* name, const char* help,
                            const auto& value_of) {
    prometheus::MetricFamily& family = all.emplace_back(prometheus::MetricFamily{name, help, type});
    for (const std::string& name_space : namespaces) {
      family.metric.push_back(sample_of(value_of(name_space)));
      family.metric.back().label = {{"namespace", name_space}};
    }
  };
  ByNamespace<JobQueue::Load>& jobs = load.pool.namespaces;
  add_each(Gauge, "kfuse_queue_depth", "Graphs being compiled, or waiting to be",
           [&](const std::string& name) { return load.queue[name]; });
  add_each(Gauge, "kfuse_jobs_waiting",
           "Graphs and kernels that wait for a worker or another replica",
           [&](const std::string& name) { return jobs[name].waiting_jobs; });
  add_each(Counter, "kfuse_worker_seconds_total", "The workers' time",
           [&](const std::string& name) {
             return std::chrono::duration<double>(jobs[name].worker_time).count();
           });
  add(Counter, "kfuse_nvrtc_compiles_total", "Kernels that NVRTC compiled", load.nvrtc_compiles);
  add(Counter, "kfuse_tuned_kernels_total", "Contests that a report decided", load.tuned_kernels);
  add(Gauge, "kfuse_merged_calls", "Calls that wait for an equal one", load.merged_calls);
  add(Counter, "kfuse_log_lines_dropped_total", "Lines that the log's reader was too slow for",
      dropped_log_lines());
  add(Gauge, "kfuse_workers", "Worker processes", load.pool.workers);
  add(Gauge, "kfuse_workers_busy", "Workers that have a job", load.pool.busy_workers);
  add(Counter, "kfuse_workers_lost_total", "Workers that crashed or passed a limit at work",
      load.pool.lost_workers);
  add(Gauge, "kfuse_memory_bytes", "The server's resident memory that no file backs",
      private_memory(getpid()));
  return prometheus::TextSerializer().Serialize(all);
}

}  // namespace kfuse
