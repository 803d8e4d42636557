// What every device must do, and what only `sim` checks. `cuda` runs on the virtual GPU.

#include <thread>

#include "clients/runtime/steps.h"
#include "clients/runtime/tensor_run.h"
#include "tests/clients/runtime/plan_builder.h"
#include "tests/testing.h"
#include "tests/virtual_gpu/control.h"

// The program's own allocation functions, which count. Inlined, GCC would take them for a mismatch.
static thread_local int allocations = 0;

[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }

void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

namespace kfuse::runtime {
namespace {

using absl::StatusCode;
using testing::check_error;
using testing::require_ok;
using testing::value_of;
using Tensors = std::vector<Tensor>;

// Runs the calling test once on each device.
std::unique_ptr<Device> each_device() {
  virtual_gpu::reset();
  return value_of(open_device(GENERATE("sim", "cuda")));
}

absl::StatusOr<Tensors> run_message(const Device& device, const v1::Plan& message,
                                    const Tensors& inputs, const TensorRunOptions& options = {}) {
  return run_on_tensors(device, value_of(open_message(message)), inputs, options);
}

// The framework of external_plan, whose ops both copy their first operand.
class CopyingFramework : public Framework {
 public:
  explicit CopyingFramework(const Device& device) : device_(device) {
    for (int i = 0; i < 3; ++i) blocks.push_back(value_of(device.allocate(64)));
  }

  absl::Status perform(const ExternalCall& call) override {
    if (on_perform) KFUSE_RETURN_IF_ERROR(on_perform());
    const TensorView& source = call.operands[0];
    const size_t count = source.shape.empty() ? 1 : source.shape[0];
    log.push_back(fmt::format("step {} copies {} of {}", call.step, count, call.sizes[1]));
    CHECK(call.operands[1].address == 0);
    CHECK(std::ranges::equal(call.results[0].shape, source.shape));
    const Memory& home = *blocks[call.step == 1 ? kWorkspace : kInput];
    const std::string bytes = value_of(home.read(source.address - home.address(), 4 * count));
    Memory& result = *blocks.emplace_back(value_of(device_.allocate(64)));
    call.results[0].address = result.address() + skew;
    return result.write(skew, bytes);
  }

  void release(BufferId buffer) override { log.push_back(fmt::format("release {}", buffer)); }

  absl::Status run(const Executable& executable, const std::vector<float>& x) {
    require_ok(blocks[kInput]->write(0, floats(x).bytes));
    const std::array symbols = {std::ssize(x)};
    const std::array<Address, 2> inputs = {blocks[kInput]->address(), 0xbad};
    const std::array<Address, 2> outputs = {blocks[kOutput]->address(), 0xbad};
    return executable.run({symbols, inputs, outputs, blocks[kWorkspace]->address(), nullptr, this});
  }

  enum Block { kInput, kOutput, kWorkspace };

  std::vector<std::unique_ptr<Memory>> blocks;
  std::vector<std::string> log;
  std::function<absl::Status()> on_perform;
  int skew = 0;

 private:
  const Device& device_;
};

TEST_CASE("kernels, memsets and memcpys run for any size in range") {
  const auto device = each_device();
  for (const int64_t count : {0, 1, 63, 64, 65, 1000}) {
    CHECK(value_of(run_message(*device, pipeline_plan(), {ramp(count)})) ==
          pipeline_outputs(count));
  }
  check_error(run_message(*device, pipeline_plan(), {ramp(1001)}), StatusCode::kFailedPrecondition,
              "input 0");
  check_error(run_message(*device, pipeline_plan(), {ramp(3)}, {.symbols = {4}}),
              StatusCode::kFailedPrecondition, "input 0: its shape is [3]");
  check_error(run_message(*device, pipeline_plan(), {}), StatusCode::kInvalidArgument, "1 inputs");
}

TEST_CASE("a choice launches the first variant whose guard holds") {
  const auto device = each_device();
  const auto run = [&](const std::vector<float>& x) {
    return value_of(run_message(*device, choice_plan(), {floats(x)}))[0];
  };
  CHECK(run({}) == floats({}));
  CHECK(run({1, 2, 3}) == floats({1, 4, 9}));
  CHECK(run({1, 2, 3, 4}) == floats({2, 4, 6, 8}));
  CHECK(run({1, 2, 3, 4, 0}) == floats({2, 3, 4, 0, 1}));
}

TEST_CASE("a launch has the dynamic shared memory that it asks for") {
  const auto device = each_device();
  CHECK(value_of(run_message(*device, staging_plan(65536 + 16), {ramp(4)}))[0] == ramp(4));
  CHECK_FALSE(run_message(*device, staging_plan(1 << 20), {ramp(4)}).ok());
  CHECK_FALSE(run_message(*device, staging_plan(65536), {ramp(4)}).ok());
}

TEST_CASE("an index that is out of range is reported") {
  check_error(run_message(*each_device(), choice_plan(), {floats({1, 2, 5, 4, 0})}),
              StatusCode::kOutOfRange, "met an index that is out of range");
  CHECK(virtual_gpu::statistics().live_allocations == 0);
}

TEST_CASE("host tensors take the plan's strides on the way in, and lose them on the way out") {
  const auto device = each_device();
  PlanBuilder plan;
  const SizeId one = plan.constant(1);
  const SizeId two = plan.constant(2);
  const PlanBuilder::Sizes shape = {two, plan.constant(3)};
  const BufferId x = plan.buffer(Storage::kInput, DType::kF32, shape, {one, two});
  plan.launch("square", {x, plan.buffer(Storage::kOutput, DType::kF32, shape, {one, two})},
              plan.constant(6));
  plan.copy(plan.buffer(Storage::kOutput, DType::kF32, {two}), x, 0, plan.constant(8));
  plan.buffer(Storage::kInput, DType::kF32, {two}, {plan.constant(0)});

  Tensor matrix = ramp(6);
  matrix.shape = {2, 3};
  const Tensors outputs = value_of(run_message(*device, plan.message, {matrix, floats({7, 7})}));
  CHECK(outputs[0].bytes == floats({0, 1, 4, 9, 16, 25}).bytes);
  CHECK(outputs[1] == floats({0, 3}));
  check_error(run_message(*device, plan.message, {matrix, floats({7, 8})}),
              StatusCode::kInvalidArgument, "input 1: strides [0] put elements that differ");
}

TEST_CASE("a run checks its symbols and addresses before any step") {
  const auto device = each_device();
  const auto executable = value_of(device->load(value_of(open_message(pipeline_plan()))));
  const auto memory = value_of(device->allocate(4096));
  const Address base = memory->address();
  std::array<int64_t, 1> symbols = {4};
  std::array inputs = {base};
  std::array outputs = {base + 64, base + 128, base + 192, base + 256, base + 320};
  RunArguments call{symbols, inputs, outputs, base + 1024};

  SECTION("a symbol out of range") {
    symbols[0] = -1;
    check_error(executable->run(call), StatusCode::kFailedPrecondition, "symbol 0 is -1");
  }
  SECTION("a misaligned input, unless it is empty") {
    inputs[0] += 4;
    check_error(executable->run(call), StatusCode::kFailedPrecondition, "input 0: its address");
    symbols[0] = 0;
    require_ok(executable->run(call));
  }
  SECTION("a null output, unless it is empty") {
    outputs[2] = 0;
    check_error(executable->run(call), StatusCode::kInvalidArgument, "output 2 has no address");
    symbols[0] = 0;
    require_ok(executable->run(call));
  }
  SECTION("a missing or misaligned workspace") {
    for (const Address workspace : {Address{0}, base + 1032}) {
      call.workspace = workspace;
      check_error(executable->run(call), StatusCode::kInvalidArgument, "32 bytes of workspace");
    }
  }
  SECTION("too few outputs") {
    call.outputs = call.outputs.first(4);
    check_error(executable->run(call), StatusCode::kInvalidArgument, "was given 1 and 4");
  }
}

TEST_CASE("a grid that is too large fails the run") {
  const auto device = each_device();
  PlanBuilder plan;
  plan.launch("race", {plan.buffer(Storage::kOutput, DType::kF32, {})},
              plan.constant(int64_t{64} << 32));
  check_error(run_message(*device, plan.message, {}), StatusCode::kOutOfRange, "4294967296 blocks");
}

TEST_CASE("external steps call the framework back") {
  const auto device = each_device();
  const auto executable = value_of(device->load(value_of(open_message(external_plan()))));
  CopyingFramework framework(*device);
  const auto check_results = [&] {
    CHECK(value_of(framework.blocks[CopyingFramework::kOutput]->read(0, 8)) ==
          floats({16, 81}).bytes);
    CHECK(value_of(framework.blocks.back()->read(0, 4)) == floats({3}).bytes);
  };

  SECTION("with windows, sizes and releases") {
    require_ok(framework.run(*executable, {1, 2, 3}));
    check_results();
    CHECK(framework.log == std::vector<std::string>{"step 1 copies 2 of 3", "release 3",
                                                    "step 3 copies 1 of 3", "release 4"});
  }
  SECTION("which may run the same plan at another size") {
    CopyingFramework inner(*device);
    framework.on_perform = [&] { return inner.run(*executable, {5, 6, 7, 8, 9}); };
    require_ok(framework.run(*executable, {1, 2, 3}));
    check_results();
    CHECK(inner.log.size() == 8);
  }
  SECTION("whose failure ends the run, and is never taken for a guard's") {
    framework.on_perform = [] { return failed_precondition("no luck"); };
    check_error(framework.run(*executable, {1, 2, 3}), StatusCode::kInternal, "no luck");
    CHECK(framework.log.empty());
  }
  SECTION("whose results must be aligned") {
    framework.skew = 4;
    check_error(framework.run(*executable, {1, 2, 3}), StatusCode::kInternal,
                "step 1: external buffer 3: its address");
  }
  SECTION("and need one") {
    check_error(run_message(*device, external_plan(), {ramp(3), {DType::kOpaque}}),
                StatusCode::kInvalidArgument, "it is a test");
  }
}

TEST_CASE("threads share an executable") {
  const auto device = each_device();
  const auto executable = value_of(device->load(value_of(open_message(pipeline_plan()))));
  const auto squares_of = [&](int64_t count) -> absl::StatusOr<std::string> {
    KFUSE_ASSIGN_OR_RETURN(const auto memory, device->allocate(7 * 4096));
    KFUSE_RETURN_IF_ERROR(memory->write(0, ramp(count).bytes));
    std::array<Address, 7> at{};
    for (size_t i = 0; i < at.size(); ++i) at[i] = memory->address() + 4096 * i;
    KFUSE_RETURN_IF_ERROR(executable->run({{&count, 1}, {&at[0], 1}, {&at[1], 5}, at[6]}));
    return memory->read(4096, 4 * count);
  };
  std::atomic<int> right = 0;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (const int64_t count : {3, 100, 257, 999}) {
    threads.emplace_back([&, count] {
      const std::string expected = pipeline_outputs(count)[0].bytes;
      for (int i = 0; i < 25; ++i) right += squares_of(count).value_or("") == expected;
    });
  }
  threads.clear();
  CHECK(right == 100);
}

TEST_CASE("after a thread's first run, its runs allocate nothing") {
  struct Idle final : Queue, Framework {
    absl::Status launch(const Launch&, uint32_t, const Frame&) override { return {}; }
    absl::Status fill(const Memset&, const Frame&) override { return {}; }
    absl::Status copy(const Memcpy&, const Frame&) override { return {}; }
    absl::Status multiply(const MatrixProduct&, const Gemm&, const Frame&) override { return {}; }
    absl::StatusOr<std::string> download(BufferId, int64_t, int64_t, const Frame&) override {
      return "";
    }
    absl::Status upload(BufferId, std::string_view, const Frame&) override { return {}; }
    absl::Status perform(const ExternalCall& call) override {
      call.results[0].address = 256;
      return {};
    }
    void release(BufferId) override {}
  } idle;
  const auto plan = value_of(open_message(GENERATE(pipeline_plan(), external_plan())));
  const Constants constants = value_of(load_constants(*plan, *open_sim_device()));
  const std::vector<Address> inputs(plan->inputs.size(), 256);
  const std::vector<Address> outputs(plan->outputs.size(), 256);
  const auto allocations_for = [&](int64_t count) {
    const int before = allocations;
    const bool ok =
        perform_steps(*plan, constants, {{&count, 1}, inputs, outputs, 256, nullptr, &idle}, idle)
            .ok();
    return ok ? allocations - before : -1;
  };
  int first = 0;
  int second = 0;
  std::jthread([&] {
    first = allocations_for(5);
    second = allocations_for(500);
  }).join();
  CHECK(first > 0);
  CHECK(second == 0);
}

TEST_CASE("only known devices open") {
  for (const char* name : {"host", "cuda:", "cuda:x", ""}) {
    check_error(open_device(name), StatusCode::kInvalidArgument, "choose sim, cuda or cuda:N");
  }
}

TEST_CASE("sim counts each buffer's traffic") {
  Simulation simulation;
  value_of(
      run_message(*open_sim_device(), pipeline_plan(), {ramp(100)}, {.simulation = &simulation}));
  CHECK(simulation.counters.blocks == 4);
  CHECK(simulation.traffic[0].read.bytes == 400);
  CHECK(simulation.traffic[0].written.bytes == 0);
  CHECK(simulation.traffic[2].written.bytes == 400);
  CHECK(simulation.traffic[2].read.accesses[2] == 100);
  CHECK(simulation.traffic[6].written.bytes == 200);
  CHECK(simulation.counters.buffers.at("output 1").written.bytes == 12);
}

TEST_CASE("sim runs blocks in the order that a seed gives") {
  PlanBuilder plan;
  plan.launch("race", {plan.buffer(Storage::kOutput, DType::kF32, {})}, plan.constant(4096));
  const auto winner = [&](uint64_t seed) {
    Simulation simulation{.options = {.seed = seed}};
    return value_of(run_message(*open_sim_device(), plan.message, {}, {.simulation = &simulation}));
  };
  CHECK(winner(1) == winner(1));
  CHECK((winner(1) != winner(2) || winner(1) != winner(3)));
}

TEST_CASE("sim catches a faulty plan") {
  PlanBuilder plan;
  const SizeId zero = plan.constant(0);
  const SizeId four = plan.constant(4);
  const SizeId eight = plan.constant(8);
  const BufferId x = plan.buffer(Storage::kInput, DType::kF32, {eight});
  const BufferId y = plan.buffer(Storage::kOutput, DType::kF32, {eight});
  const auto check_fault = [&](std::string_view text, StatusCode code = StatusCode::kInternal) {
    check_error(run_message(*open_sim_device(), plan.message, {ramp(8)}), code, text);
  };

  SECTION("an overrun from one workspace buffer into the next") {
    const BufferId first = plan.workspace(four, zero);
    plan.workspace(four, plan.constant(16));
    plan.launch("square", {x, first}, eight);
    check_fault("workspace buffer 2");
  }
  SECTION("a read of a workspace buffer that was never written") {
    plan.launch("square", {plan.workspace(eight, zero), y}, eight);
    check_fault("workspace buffer 2");
  }
  SECTION("live buffers that share bytes") {
    const BufferId first = plan.workspace(eight, zero);
    plan.launch("square", {x, first}, eight);
    plan.launch("square", {x, plan.workspace(eight, plan.constant(16))}, eight);
    plan.launch("square", {first, y}, eight);
    check_fault("step 2");
  }
  SECTION("a write to an input") {
    plan.launch("square", {x, x}, eight);
    check_fault("input 0");
  }
  SECTION("an output that is left partly unwritten") {
    plan.launch("square", {x, y}, four);
    check_fault("the plan left bytes of output 0 unwritten");
  }
  SECTION("an output that no step touches") { check_fault("output 0 unwritten"); }
  SECTION("a variant with too few arguments") {
    plan.launch("square", {x}, eight);
    plan.launch("square", {x, y}, eight);
    plan.choose({plan.constant(-1)});
    check_fault("does not take 2 arguments", StatusCode::kInvalidArgument);
  }
  SECTION("too few arguments") {
    plan.launch("square", {x}, eight);
    check_fault("does not take 2 arguments", StatusCode::kInvalidArgument);
  }
}

TEST_CASE("sim does not let the framework read what was never written") {
  v1::Plan plan = external_plan();
  plan.mutable_steps(0)->mutable_launch()->mutable_arguments(2)->set_size(3);  // Only t[0].
  const auto device = open_sim_device();
  const auto executable = value_of(device->load(value_of(open_message(plan))));
  check_error(CopyingFramework(*device).run(*executable, {1, 2, 3}), StatusCode::kInternal,
              "would read bytes of workspace buffer 2");
}

}  // namespace
}  // namespace kfuse::runtime
