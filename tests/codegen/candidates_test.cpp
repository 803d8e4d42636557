// Schedules as data: every candidate is right, can be stored, and has the counts that the cost
// model predicts for it.
#include <set>

#include "tests/codegen/simulate.h"
#include "tests/compiler/graphs.h"

namespace kfuse::testing {
namespace {

struct Example {
  const char* name;
  Value (*build)(Builder&);
  // The model samples warps, so it is exact only where all of them are alike. It also takes the
  // workspace to start a sector, which the simulator's does not.
  double tolerance = 0.01;
};

const std::vector<Example> kExamples = {
    {"a broadcast sum",
     [](Builder& b) {
       const Value x = b.input({kBF16, {96, 512}});
       return x + b.input({kBF16, {512}});
     }},
    {"a widening cast", [](Builder& b) { return cast(b.input({kI8, {40000}}), kF32); }},
    {"an odd length", [](Builder& b) { return -b.input({kF32, {10003}}); }},
    {"a transpose", [](Builder& b) { return -transpose(b.input({kF32, {128, 256}}), Ints{1, 0}); }},
    {"a slice with gaps", [](Builder& b) { return -b.input({kF32, {8192}}, Layout{{3}}); }},
    {"short rows", [](Builder& b) { return softmax(b.input({kF32, {512, 16}}), Ints{1}); }},
    {"long rows", [](Builder& b) { return softmax(b.input({kBF16, {3, 131072}}), Ints{1}); }, 0.02},
    {"odd rows", [](Builder& b) { return softmax(b.input({kF32, {64, 1021}}), Ints{1}); }, 0.08},
    {"a full sum", [](Builder& b) { return sum(b.input({kF32, {1 << 18}}), {0}); }},
    {"columns", [](Builder& b) { return sum(b.input({kF32, {4096, 64}}), {0}); }},
    {"a sum and a transposed store",
     [](Builder& b) {
       return transpose(softmax(b.input({kF32, {128, 256}}), Ints{1}), Ints{1, 0});
     }},
    {"a softmax down columns",
     [](Builder& b) { return softmax(b.input({kF32, {4096, 64}}), Ints{0}); }, 0.05},
    {"a long scan", [](Builder& b) { return scan(kAdd, b.input({kF32, {2, 100'000}}), 1); }, 0.02},
    {"a scan down columns", [](Builder& b) { return scan(kMax, b.input({kI32, {1000, 512}}), 0); },
     0.03},
    {"interleaved halves",
     [](Builder& b) {
       const Value x = b.input({kF16, {4096, 2}});
       return reshape(slice(x, 1, 0, 1) * slice(x, 1, 1, 1), {4096});
     }},
    {"a total of a transpose",
     [](Builder& b) {
       const Value x = b.input({kF32, {256, 256}});
       const Value error = x - transpose(b.input({kF32, {256, 256}}), Ints{1, 0});
       return sum(error * error, {0, 1});
     },
     0.02},
    {"rows in short runs", [](Builder& b) { return sum(b.input({kF32, {4096, 16, 6}}), {0, 2}); },
     0.05},
    {"a shifted slice", [](Builder& b) { return -slice(b.input({kF16, {64, 520}}), 1, 3, 512); },
     0.02},
    {"the norm of a transpose",
     [](Builder& b) {
       const Value x = b.input({kF32, {256, 128}});
       return softmax(x + transpose(b.input({kF32, {128, 256}}), Ints{1, 0}), Ints{1});
     }},
    {"short odd rows", [](Builder& b) { return softmax(b.input({kF32, {2048, 7}}), Ints{1}); },
     0.05},
    {"a scan", [](Builder& b) { return scan(kAdd, b.input({kF32, {16, 2048}}), 1); }},
};

// Of a graph that is one kernel.
struct Listed {
  std::vector<std::string> texts;
  Work work;  // Of the candidate that was taken, over all its launches.
};

CompiledGraph compile_with_candidate(const Graph& graph, int arch, size_t position,
                                     Listed& listed) {
  CompileOptions options{.target = {.arch = arch}};
  options.choose = [&](const KernelForms& kernel, const Target& target, Numerics numerics) {
    listed = {};
    for (const Schedule& x : candidates(kernel, target, numerics))
      listed.texts.push_back(to_string(x));
    const Schedule schedule =
        value_of(find_candidate(kernel, target, numerics, listed.texts[position]));
    for (const Estimate& launch : estimate_launches(kernel, schedule, target))
      listed.work.add(launch.work);
    return schedule;
  };
  CompiledGraph compiled = value_of(try_compile_for_sim(graph, options));
  // The simulator aligns a tensor no better than its plan asks. The model takes each to start a
  // sector, as an allocator's do.
  auto plan = std::make_shared<runtime::Plan>(*compiled.plan);
  for (runtime::Buffer& buffer : plan->buffers) buffer.alignment = kSectorBytes;
  compiled.plan = plan;
  return compiled;
}

TEST_CASE("each candidate is right, and moves the bytes and sectors that were predicted") {
  const Example example = GENERATE(from_range(kExamples));
  const int arch = GENERATE(80, 90);
  Builder b;
  const Graph graph = finish(example.build(b));
  Listed listed;
  for (size_t k = 0; k == 0 || k < listed.texts.size(); ++k) {
    const CompiledGraph compiled = compile_with_candidate(graph, arch, k, listed);
    CAPTURE(example.name, arch, compiled.schedules);
    REQUIRE(compiled.schedules == listed.texts[k]);
    const SimulatedRun run = check_against_host(compiled);
    double bytes = 0;
    double sectors = 0;
    for (const auto& [name, traffic] : run.counters.buffers) {
      bytes += static_cast<double>(traffic.read.bytes + traffic.written.bytes);
      sectors += static_cast<double>(traffic.read.sectors + traffic.written.sectors);
    }
    CHECK(listed.work.bytes == Approx(bytes).epsilon(example.tolerance));
    CHECK(listed.work.sectors == Approx(sectors).epsilon(example.tolerance));
    CHECK(listed.work.blocks == static_cast<double>(run.counters.blocks));
  }
  CHECK(listed.texts.size() > 1);
  CHECK(std::set(listed.texts.begin(), listed.texts.end()).size() == listed.texts.size());
}

TEST_CASE("a stored text names only one of the kernel's own candidates") {
  CompileOptions options;
  options.choose = [](const KernelForms& kernel, const Target& target, Numerics numerics) {
    check_error(
        find_candidate(kernel, target, numerics, "pointwise, vectors of 3, 7 threads a block\n"),
        absl::StatusCode::kNotFound, "the kernel has no schedule");
    return choose_schedule(kernel, target, numerics);
  };
  Builder b;
  CHECK(value_of(try_compile_for_sim(finish(-b.input({kF32, {99}})), options)).launches == 1);
}

}  // namespace
}  // namespace kfuse::testing
