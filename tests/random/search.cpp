#include "tests/random/search.h"

#include <absl/cleanup/cleanup.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "tests/testing.h"

namespace kfuse::testing {
namespace {

struct Outcome {
  Tally tally;
  std::array<char, 1 << 15> error;
};

// An exception must not return to the parent's test.
[[noreturn]] void check_and_exit(const Trial& trial, Check check, Outcome& outcome) noexcept {
  // Catch2's handlers would report the child's crash as the test's.
  for (const int number : {SIGABRT, SIGFPE, SIGILL, SIGSEGV}) std::signal(number, SIG_DFL);
  const absl::Status status = check(trial, outcome.tally);
  message_of(status).copy(outcome.error.data(), outcome.error.size() - 1);
  _exit(status.ok() ? 0 : 1);
}

std::optional<std::string> error_of(const Trial& trial, Check check, Tally& tally) {
  void* shared =
      mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) FAIL("mmap: " << std::strerror(errno));
  const absl::Cleanup unmap = [&] { munmap(shared, sizeof(Outcome)); };
  Outcome& outcome = *new (shared) Outcome{tally};
  const pid_t child = fork();
  if (child == 0) check_and_exit(trial, check, outcome);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) FAIL("fork: " << std::strerror(errno));
  tally = outcome.tally;
  if (WIFSIGNALED(status)) return fmt::format("it crashed: {}", strsignal(WTERMSIG(status)));
  return status == 0 ? std::nullopt : std::optional<std::string>(outcome.error.data());
}

// Lowers the recorded choices, one group or one number at a time, for as long as the trial fails.
class Shrinker {
 public:
  Shrinker(Failure failure, Record record, Check check)
      : failure_(std::move(failure)), record_(std::move(record)), check_(check) {}

  Failure run() && {
    for (Record before; before != record_;) {
      before = record_;
      for (size_t group = record_.size(); group-- > 0;) {
        Record cleared = record_;
        if (group < cleared.size()) cleared[group].clear();
        keep_if_failing(std::move(cleared));
      }
      for (size_t group = 0; group < record_.size(); ++group) {
        for (size_t k = 0; k < record_[group].size(); ++k) lower(group, k);
      }
    }
    return std::move(failure_);
  }

 private:
  void lower(size_t group, size_t position) {
    const int number = record_[group][position];
    // One of a group's first numbers picks a kind of step, and any other kind may be simpler.
    std::vector<int> candidates = {0, 1, number / 2, number - 1};
    for (int kind = 2; position < 4 && kind < std::min(number, 64); ++kind)
      candidates.push_back(kind);
    for (const int lower : candidates) {
      if (lower < 0 || lower >= number) continue;
      Record lowered = record_;
      lowered[group][position] = lower;
      if (keep_if_failing(std::move(lowered))) return;
    }
  }

  bool keep_if_failing(Record candidate) {
    Choices choices(std::move(candidate));
    Trial trial = draw_trial(choices);
    if (choices.record() >= record_ || trial.graph.size() > failure_.trial.graph.size())
      return false;
    // Many choices have no effect on what is left of the graph.
    if (!is_same(trial, failure_.trial)) {
      Tally ignored;
      std::optional<std::string> error = error_of(trial, check_, ignored);
      if (!error) return false;
      failure_.error = *std::move(error);
      failure_.trial = std::move(trial);
    }
    record_ = choices.record();
    return true;
  }

  static bool is_same(const Trial& a, const Trial& b) {
    return to_string(a) == to_string(b) && a.graph.nodes == b.graph.nodes &&
           std::ranges::equal(a.runs, b.runs, {}, &Run::inputs, &Run::inputs);
  }

  Failure failure_;
  Record record_;
  Check check_;
};

}  // namespace

std::optional<Failure> find_failure(uint64_t seed, Check check, Tally& tally) {
  Choices choices(seed);
  Trial trial = draw_trial(choices);
  std::optional<std::string> error = error_of(trial, check, tally);
  if (!error) return std::nullopt;
  return Shrinker({seed, std::move(trial), *std::move(error)}, choices.record(), check).run();
}

std::ranges::iota_view<uint64_t, uint64_t> chosen_seeds(int usual_count) {
  const char* chosen = std::getenv("KFUSE_RANDOM_GRAPHS");
  const std::string seeds = chosen != nullptr ? chosen : fmt::format("0:{}", usual_count);
  return std::ranges::iota_view<uint64_t, uint64_t>(std::stoull(seeds),
                                                    std::stoull(seeds.substr(seeds.find(':') + 1)));
}

std::string to_string(const Failure& failure) {
  return fmt::format("seed {}, shrunk: {}\n{}", failure.seed, failure.error,
                     to_string(failure.trial));
}

}  // namespace kfuse::testing
