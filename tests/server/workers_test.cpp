#include <unistd.h>

#include <atomic>
#include <csignal>
#include <numeric>

#include "server/in_flight.h"
#include "server/worker_pool.h"
#include "tests/server/harness.h"
#include "tests/testing.h"

namespace kfuse::testing {
namespace {

using absl::StatusCode;

WorkerOptions scripted() {
  return {{KFUSE_SCRIPTED_WORKER, {"scripted_worker"}}, std::chrono::minutes(2), int64_t{4} << 30};
}

struct ScriptedJob : Job, Outcome<std::string> {
  explicit ScriptedJob(std::string order) : order(std::move(order)) {}

  Turn take_turn() override { return is_ready ? Turn::kRun : Turn::kLater; }
  worker::Request take_request() override {
    worker::Request request;
    request.set_compile_request(order);
    return request;
  }
  void finish(absl::StatusOr<worker::Answer> answer) override {
    answer.ok() ? set(answer->binaries()) : set(answer.status());
  }
  absl::StatusOr<std::string> answer() {
    return await([] { return false; });
  }

  std::string order;
  std::atomic<bool> is_ready = true;
};

std::shared_ptr<ScriptedJob> submit(WorkerPool& pool, std::string order,
                                    const JobOrigin& origin = {}) {
  const auto job = std::make_shared<ScriptedJob>(std::move(order));
  pool.submit(job, origin);
  return job;
}

absl::StatusOr<std::string> ask(WorkerPool& pool, std::string order) {
  return submit(pool, std::move(order))->answer();
}

TEST_CASE("a worker stays warm across answers and errors") {
  WorkerPool pool(scripted(), 1);
  const std::string worker = value_of(ask(pool, "pid"));
  CHECK(worker != std::to_string(getpid()));
  const std::string large(4'000'000, '\0');
  CHECK((value_of(ask(pool, large)) == large));
  CHECK(value_of(ask(pool, "")).empty());
  check_error(ask(pool, "refuse"), StatusCode::kInvalidArgument, "refused");
  CHECK(value_of(ask(pool, "pid")) == worker);
}

TEST_CASE("a message of any size arrives whole") {
  WorkerPool pool(scripted(), 1);
  // These sizes straddle the end of a stream's first block.
  for (size_t size = (64 << 10) - 24; size <= (64 << 10) + 8; ++size) {
    std::string order(size, '\0');
    std::iota(order.begin(), order.end(), '\0');
    CHECK((value_of(ask(pool, order)) == order));
  }
}

TEST_CASE("a worker whose answer is cut short is replaced") {
  WorkerPool pool(scripted(), 1);
  check_error(ask(pool, "break off"), StatusCode::kInternal, "a compile worker ended");
  CHECK(value_of(ask(pool, "next")) == "next");
}

TEST_CASE("an answer that is malformed is an error") {
  // No field has the wire type 7.
  check_error(unpack_answer("\x0f"), StatusCode::kInternal, "a worker's answer is malformed");
}

TEST_CASE("a job that ends two workers fails, and no other does") {
  WorkerPool pool(scripted(), 1);
  const auto fatal = submit(pool, "die");
  CHECK(value_of(ask(pool, "next")) == "next");
  check_error(fatal->answer(), StatusCode::kInternal, "a compile worker ended with signal 9");
  CHECK(pool.load().lost_workers == 2);
}

TEST_CASE("a worker that dies idle costs nothing") {
  WorkerPool pool(scripted(), 1);
  const pid_t worker = std::stoi(value_of(ask(pool, "pid")));
  kill(worker, SIGKILL);
  REQUIRE(eventually([&] { return !is_running(worker); }));
  CHECK(value_of(ask(pool, "next")) == "next");
}

TEST_CASE("a worker that passes a limit is killed and replaced") {
  WorkerOptions options = scripted();
  const bool is_greedy = GENERATE(false, true);
  if (is_greedy) {
    options.memory = 100'000'000;
  } else {
    options.deadline = std::chrono::seconds(1);
  }
  WorkerPool pool(options, 1);
  const pid_t worker = std::stoi(value_of(ask(pool, "pid")));
  check_error(ask(pool, is_greedy ? "grow and hang" : "hang"), StatusCode::kResourceExhausted,
              is_greedy ? "(--worker-memory), 100000000 bytes" : "(--compile-timeout), 1s");
  CHECK(!is_running(worker));
  CHECK(value_of(ask(pool, "next")) == "next");
  CHECK(pool.load().lost_workers == 1);
}

TEST_CASE("a worker that stays large is replaced between jobs") {
  WorkerPool pool(scripted(), 1);
  const std::string worker = value_of(ask(pool, "pid"));
  CHECK(value_of(ask(pool, "grow")) == "grow");
  CHECK(value_of(ask(pool, "pid")) != worker);
  CHECK(pool.load().lost_workers == 0);
}

TEST_CASE("a job that is dropped stops, or never starts") {
  WorkerPool pool(scripted(), 1);
  const pid_t worker = std::stoi(value_of(ask(pool, "pid")));
  auto running = submit(pool, "hang");
  REQUIRE(eventually([&] { return pool.load().busy_workers == 1; }));
  submit(pool, "die");
  CHECK(pool.load().namespaces.at("").waiting_jobs == 0);
  running = nullptr;
  CHECK(value_of(ask(pool, "next")) == "next");
  CHECK(!is_running(worker));
  CHECK(pool.load().lost_workers == 0);
}

TEST_CASE("jobs pass one that is not ready, and those of an older request pass the rest") {
  WorkerPool pool(scripted(), 1);
  const auto late = std::make_shared<ScriptedJob>("late");
  late->is_ready = false;
  pool.submit(late, {});
  auto running = submit(pool, "hang");
  REQUIRE(eventually([&] { return pool.load().busy_workers == 1; }));
  auto waiting = submit(pool, "hang", {.arrival = std::chrono::steady_clock::now()});
  const auto urgent = submit(pool, "urgent");
  running = nullptr;
  CHECK(value_of(urgent->answer()) == "urgent");
  waiting = nullptr;
  CHECK(!late->is_set());
  late->is_ready = true;
  CHECK(value_of(late->answer()) == "late");
}

TEST_CASE("workers run side by side, and end with their pool") {
  {
    WorkerPool pool(scripted(), 2);
    const auto stuck = submit(pool, "hang");
    CHECK(value_of(ask(pool, "next")) == "next");
    CHECK(!stuck->is_set());
    CHECK(eventually([] { return running_children(getpid()).size() == 2; }));
  }
  CHECK(running_children(getpid()).empty());
}

TEST_CASE("a worker that cannot start gives the reason") {
  const TemporaryFolder folder;
  WorkerPool pool({.command = {folder / "missing", {"missing"}}}, 1);
  check_error(ask(pool, "job"), StatusCode::kInternal, "missing\": No such file");
  CHECK(!pool.has_workers());
}

TEST_CASE("work is shared until it is done, or until nobody wants it") {
  InFlight<Outcome<int>> in_flight;
  auto first = in_flight.join("key");
  auto second = in_flight.join("key");
  CHECK((first.is_new && !second.is_new && first.work == second.work));
  CHECK(in_flight.join("other").is_new);
  check_error(first.work->await([] { return true; }), StatusCode::kCancelled, "cancelled");
  first.work = nullptr;
  CHECK(!in_flight.join("key").is_new);

  second.work->set(7);
  auto third = in_flight.join("key");
  CHECK(third.is_new);
  CHECK(value_of(second.work->await([] { return false; })) == 7);
  second.work = nullptr;
  CHECK(!in_flight.join("key").is_new);
  third.work = nullptr;
  CHECK(in_flight.join("key").is_new);
}

}  // namespace
}  // namespace kfuse::testing
