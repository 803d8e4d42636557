// Runs one kernel in the simulator, for the tests in Python. An argument is an integer, or else the
// path of a file, which is a buffer and is written back.

#include <absl/strings/numbers.h>

#include <cstdio>
#include <deque>

#include "clients/sim/simulator.h"
#include "support/files.h"
#include "support/status.h"

namespace kfuse::sim {
namespace {

constexpr size_t kFirstArgument = 7;

absl::Status run_ptx(const std::vector<std::string>& given) {
  if (given.size() < kFirstArgument) {
    return invalid_argument(
        "usage: run_ptx PTX KERNEL GRID_X GRID_Y THREADS SHARED CHECKS_SHARED [ARGUMENT...]");
  }
  KFUSE_ASSIGN_OR_RETURN(const std::string ptx, read_file(given[0]));
  KFUSE_ASSIGN_OR_RETURN(const Module module, Module::parse(ptx));
  const auto number = [&](size_t k) { return static_cast<uint32_t>(std::stoul(given[k])); };

  Memory memory;
  std::map<std::string, std::string> buffers;
  std::deque<int64_t> words;
  std::vector<const void*> parameters;
  for (const std::string& argument : std::span(given).subspan(kFirstArgument)) {
    parameters.push_back(&words.emplace_back());
    if (absl::SimpleAtoi(argument, &words.back())) continue;
    std::string& bytes = buffers[argument];
    KFUSE_ASSIGN_OR_RETURN(bytes, read_file(argument));
    KFUSE_ASSIGN_OR_RETURN(words.back(),
                           memory.map(argument, bytes.data(), bytes.size(), Access::kInitialized));
  }
  const LaunchShape shape{{number(2), number(3)}, {number(4)}, number(5)};
  const LaunchOptions options{.seed = 1, .checks_shared_memory = number(6) != 0};
  KFUSE_RETURN_IF_ERROR(module.launch(given[1], shape, parameters, memory, options).status());
  for (const auto& [path, bytes] : buffers) KFUSE_RETURN_IF_ERROR(write_file(path, bytes));
  return absl::OkStatus();
}

}  // namespace
}  // namespace kfuse::sim

int main(int argc, char** argv) try {
  const absl::Status status = kfuse::sim::run_ptx({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", kfuse::message_of(status));
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
