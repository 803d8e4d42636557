// How a server divides its workers and its room, and what it takes for its own.
#include "server/allowance.h"
#include "server/job_queue.h"
#include "server/shares.h"
#include "support/files.h"
#include "tests/cache/temporary_folder.h"
#include "tests/testing.h"

namespace kfuse::testing {
namespace {

using std::chrono::milliseconds;

void add_jobs(JobQueue& queue, const std::string& name_space, int count) {
  while (count-- > 0) queue.add({.origin = {name_space}});
}

// A job of "A" takes 100 ms, and any other 30.
std::string order_of(JobQueue& queue, int count) {
  std::string order;
  while (count-- > 0) {
    const std::string name_space = queue.take().value().origin.name_space;
    queue.charge(name_space, milliseconds(name_space == "A" ? 100 : 30));
    order += name_space;
  }
  return order;
}

TEST_CASE("namespaces get equal time, and cannot save it up") {
  JobQueue queue;
  add_jobs(queue, "A", 100);
  CHECK(order_of(queue, 10) == "AAAAAAAAAA");
  add_jobs(queue, "b", 9);
  CHECK(order_of(queue, 13) == "bbbbAbbbAbbAA");
}

TEST_CASE("within a namespace the oldest request goes first") {
  JobQueue queue;
  const std::chrono::steady_clock::time_point start;
  for (const int age : {2, 3, 1, 2}) queue.add({.origin = {"A", start + milliseconds(age)}});
  for (const int age : {1, 2, 2, 3})
    CHECK(queue.take().value().origin.arrival == start + milliseconds(age));
  CHECK(!queue.take());
}

std::vector<Ticket> take_all(Shares& shares, const Tenant& tenant) {
  std::vector<Ticket> tickets;
  while (Ticket ticket = shares.take(tenant)) tickets.push_back(std::move(ticket));
  return tickets;
}

TEST_CASE("a tenant leaves room for others, unless there are none") {
  Shares shares(64);
  CHECK(take_all(shares, {"only"}).size() == 64);
  CHECK(shares.is_unused());
  const std::vector<Ticket> first = take_all(shares, {"a", false});
  const std::vector<Ticket> second = take_all(shares, {"b", false});
  CHECK(shares.held() == ByNamespace<int64_t>{{"a", 32}, {"b", 16}});
  CHECK(shares.take({"c", false}) != nullptr);
}

Allowance allowance_under(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    require_ok(make_folder((root / name).parent_path()));
    require_ok(write_file(root / name, text));
  }
  return Allowance::read(root.path());
}

TEST_CASE("the tightest limits of the cgroups count") {
  const Allowance allowance =
      GENERATE(false, true)
          ? allowance_under({{"proc/self/cgroup", "0::/pod/server\n"},
                             {"sys/fs/cgroup/pod/memory.max", "3221225472\n"},
                             {"sys/fs/cgroup/pod/cpu.max", "max 100000\n"},
                             {"sys/fs/cgroup/pod/server/memory.max", "max\n"},
                             {"sys/fs/cgroup/pod/server/cpu.max", "50000 100000\n"},
                             {"sys/fs/cgroup/pod/server/pids.max", "100\n"}})
          : allowance_under(
                {{"proc/self/cgroup", "8:pids:/x\n4:memory:/x\n1:cpu,cpuacct:/x\n0::/\n"},
                 {"sys/fs/cgroup/memory/memory.limit_in_bytes", "3221225472\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                 {"sys/fs/cgroup/pids/pids.max", "100\n"}});
  CHECK(allowance.cores == 1);
  CHECK(allowance.memory == int64_t{3} << 30);
  CHECK(allowance.tasks == 100);
}

TEST_CASE("the defaults fit the allowance") {
  constexpr int64_t kGiB = int64_t{1} << 30;
  const Allowance host{.cores = 64};
  CHECK(host.default_workers() == 8);
  CHECK(host.default_worker_memory(8) == 4 * kGiB);
  CHECK(host.default_request_size() == kGiB / 2);
  const Allowance pod{.cores = 64, .memory = 6 * kGiB};
  CHECK(pod.default_workers() == 4);
  CHECK(pod.default_worker_memory(2) == 2 * kGiB);
  const Allowance tiny{.cores = 2, .memory = kGiB};
  CHECK(tiny.default_workers() == 1);
  CHECK(tiny.default_worker_memory(1) == kGiB / 2);
  CHECK(tiny.default_request_size() == kGiB / 8);
}

}  // namespace
}  // namespace kfuse::testing
