// The host's cost of running a loaded plan on `cuda` through the C API, on the null GPU.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <vector>

#include "kfuse/kfuse.h"
#include "proto/plan_format.h"
#include "tests/clients/runtime/plan_builder.h"
#include "tests/virtual_gpu/control.h"

namespace kfuse::runtime {
namespace {

void exit_on_error(kfuse_error* error) {
  if (error == nullptr) return;
  fmt::print(stderr, "{}\n", kfuse_error_message(error));
  std::exit(EXIT_FAILURE);
}

// A chain of kernels over a symbolic length, each with an input of its own. No sizes are shared,
// so each kernel also brings a dozen to evaluate.
std::string chain_plan(int kernels) {
  PlanBuilder plan;
  const SizeId count = plan.symbol(0, 1 << 20);
  BufferId value = plan.buffer(Storage::kInput, DType::kF32, {count});
  for (int i = 1; i <= kernels; ++i) {
    const BufferId table = plan.buffer(Storage::kInput, DType::kF32, {count});
    const BufferId result = i == kernels ? plan.buffer(Storage::kOutput, DType::kF32, {count})
                                         : plan.workspace(count, plan.times(count, i % 2 * 16));
    plan.launch("add_table", {std::exchange(value, result), table, result}, count);
  }
  return seal_plan(plan.message);
}

// The median over batches.
template <typename Run>
double nanoseconds_a_call(const Run& run) {
  constexpr int kCalls = 1000;
  std::vector<double> times(51);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) exit_on_error(run());
    const std::chrono::duration<double, std::nano> batch = std::chrono::steady_clock::now() - start;
    time = batch.count() / kCalls;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(int kernels) {
  const std::string bytes = chain_plan(kernels);
  kfuse_plan* plan = nullptr;
  exit_on_error(kfuse_plan_open(bytes.data(), bytes.size(), &plan));
  kfuse_executable* executable = nullptr;
  exit_on_error(kfuse_plan_load(plan, "cuda", &executable));

  // Nothing touches the memory.
  const int64_t count = 64;
  std::vector<float> input(count), output(count), workspace(8 * count);
  void* const stream = nullptr;
  const std::vector<kfuse_tensor> inputs(kernels + 1, {input.data(), KFUSE_F32, 1, &count});
  const kfuse_tensor result{output.data(), KFUSE_F32, 1, &count};
  const kfuse_run_arguments arguments{.struct_size = sizeof arguments,
                                      .inputs = inputs.data(),
                                      .input_count = inputs.size(),
                                      .outputs = &result,
                                      .output_count = 1,
                                      .workspace = workspace.data(),
                                      .workspace_bytes = workspace.size() * sizeof(float),
                                      .stream = stream};
  std::vector<int64_t> words = {count};
  words.insert(words.end(), inputs.size(), reinterpret_cast<int64_t>(input.data()));
  words.push_back(reinterpret_cast<int64_t>(output.data()));
  words.push_back(reinterpret_cast<int64_t>(workspace.data()));

  const double packed = nanoseconds_a_call(
      [&] { return kfuse_run_packed(executable, words.data(), stream, nullptr); });
  const double checked = nanoseconds_a_call([&] { return kfuse_run(executable, &arguments); });
  fmt::print("{:7} {:17.0f} {:10.0f}\n", kernels, packed / kernels, checked / kernels);
  kfuse_executable_destroy(executable);
  kfuse_plan_destroy(plan);
}

}  // namespace
}  // namespace kfuse::runtime

int main() {
  kfuse::virtual_gpu::reset({.is_null = true});
  fmt::print("Nanoseconds a kernel\nkernels  kfuse_run_packed  kfuse_run\n");
  for (const int kernels : {1, 10, 100}) kfuse::runtime::measure(kernels);
}
