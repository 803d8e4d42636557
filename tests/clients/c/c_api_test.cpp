// The C API, on `sim`. installed_package.sh tests the shared library itself.

#include <fstream>
#include <nlohmann/json.hpp>

#include "kfuse/kfuse.h"
#include "proto/plan_format.h"
#include "tests/cache/temporary_folder.h"
#include "tests/clients/runtime/plan_builder.h"
#include "tests/testing.h"

namespace kfuse {
namespace {

using absl::StatusCode;
using nlohmann::json;
using testing::check_error;
using testing::require_ok;

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

absl::Status to_status(kfuse_error* error) {
  const Owned<kfuse_error> owned(error, kfuse_error_destroy);
  return {static_cast<StatusCode>(kfuse_error_code(error)), kfuse_error_message(error)};
}

// Calls a function whose last parameter receives bytes.
template <typename Function, typename... Arguments>
absl::StatusOr<std::string> get_bytes(Function function, Arguments... arguments) {
  kfuse_bytes* bytes = nullptr;
  KFUSE_RETURN_IF_ERROR(to_status(function(arguments..., &bytes)));
  const Owned<kfuse_bytes> owned(bytes, kfuse_bytes_destroy);
  return std::string(kfuse_bytes_data(bytes), kfuse_bytes_size(bytes));
}

template <typename Function, typename... Arguments>
json get_json(Function function, Arguments... arguments) {
  return json::parse(testing::value_of(get_bytes(function, arguments...)));
}

Owned<kfuse_plan> open(const v1::Plan& message) {
  const std::string bytes = seal_plan(message);
  kfuse_plan* plan = nullptr;
  require_ok(to_status(kfuse_plan_open(bytes.data(), bytes.size(), &plan)));
  return {plan, kfuse_plan_destroy};
}

Owned<kfuse_executable> load(const v1::Plan& message) {
  kfuse_executable* executable = nullptr;
  require_ok(to_status(kfuse_plan_load(open(message).get(), "sim", &executable)));
  return {executable, kfuse_executable_destroy};
}

// The memory and the framework for one run of runtime::external_plan on [1, 2, 3].
struct ExternalRun {
  static int32_t perform(void* context, const kfuse_external_call* call) {
    auto& run = *static_cast<ExternalRun*>(context);
    if (run.should_throw) throw std::runtime_error("thrown by the framework");
    const kfuse_tensor& operand = call->operands[0];
    const int64_t count = operand.rank == 0 ? 1 : operand.shape[0];
    CHECK(call->sizes[1] == 3);
    CHECK(call->operand_count == 2);
    CHECK(call->operands[1].dtype == KFUSE_OPAQUE);
    CHECK(call->result_count == (call->step == 1 ? 2 : 1));
    float* result = call->step == 1 ? run.tail.data() : &run.last;
    std::copy_n(static_cast<const float*>(operand.address), count, result);
    call->results[0].address = result;
    return run.verdict;
  }

  static void release(void* context, size_t buffer) {
    static_cast<ExternalRun*>(context)->released.push_back(buffer);
  }

  void check_results() const {
    CHECK(squares == std::array<float, 2>{16, 81});
    CHECK(last == 3);
  }

  alignas(16) std::array<float, 3> x = {1, 2, 3};
  alignas(16) std::array<float, 3> workspace{};
  alignas(16) std::array<float, 2> tail{};
  alignas(16) std::array<float, 2> squares{};
  alignas(16) float last = 0;
  std::vector<size_t> released;
  int32_t verdict = 0;
  bool should_throw = false;
  kfuse_framework framework{sizeof(kfuse_framework), this, perform, release};
};

constexpr std::string_view kGraph = R"({
  "inputs": [{"name": "x", "type": {"dtype": "F32", "shape": ["8"]}}],
  "nodes": [{"op": "onnx.Relu", "inputs": ["x"], "outputs": ["y"]}],
  "outputs": [{"name": "y"}]
})";

// tests/clients/session/test_entry_points.py runs real models through these functions.
TEST_CASE("a session checks its plan and its tensors") {
  const testing::TemporaryFolder folder;
  std::ofstream(folder / "graph.json") << kGraph;
  kfuse_model* model = nullptr;
  require_ok(to_status(kfuse_model_open((folder / "graph.json").c_str(), &model)));
  CHECK(kfuse_model_input_count(model) == 1);
  kfuse_session* session = nullptr;
  const auto create = [&](const v1::Plan& plan) {
    return to_status(kfuse_session_create(model, open(plan).get(), "sim", &session));
  };
  check_error(create(runtime::external_plan()), StatusCode::kInvalidArgument, "not compiled from");
  require_ok(create(runtime::choice_plan()));
  kfuse_model_destroy(model);

  const int64_t size = 2;
  kfuse_tensor input{nullptr, KFUSE_F32, 1, &size};
  kfuse_results* results = nullptr;
  const auto run = [&](size_t count) {
    return to_status(kfuse_session_run(session, &input, count, &results));
  };
  check_error(run(0), StatusCode::kInvalidArgument, "has 1 inputs, and was given 0");
  check_error(run(1), StatusCode::kInvalidArgument, "`address` is NULL");
  std::array<float, 2> x = {3, 4};
  input.address = x.data();
  require_ok(run(1));
  kfuse_session_destroy(session);
  const kfuse_tensor& output = *kfuse_results_tensors(results);
  CHECK(output.shape[0] == 2);
  CHECK(static_cast<const float*>(output.address)[1] == 16);
  kfuse_results_destroy(results);
}

TEST_CASE("a choice counts as one kernel, and a bad index fails its run") {
  CHECK(get_json(kfuse_plan_summary, open(runtime::choice_plan()).get())["steps"]["kernel"] == 1);
  const auto executable = load(runtime::choice_plan());
  alignas(16) std::array<float, 5> x = {1, 2, 5, 4, 0};
  alignas(16) std::array<float, 5> y{};
  const std::array<int64_t, 4> words = {5, reinterpret_cast<int64_t>(x.data()),
                                        reinterpret_cast<int64_t>(y.data())};
  check_error(to_status(kfuse_run_packed(executable.get(), words.data(), nullptr, nullptr)),
              StatusCode::kOutOfRange, "step 0: kernel");
  require_ok(to_status(kfuse_executable_check(executable.get())));
}

TEST_CASE("a graph goes from any form to any other") {
  const auto convert = [](std::string_view graph, int32_t from, int32_t to) {
    return get_bytes(kfuse_graph_convert, graph.data(), graph.size(), from, to);
  };
  const std::string binary = *convert(kGraph, KFUSE_FORMAT_JSON, KFUSE_FORMAT_BINARY);
  const std::string text = *convert(binary, KFUSE_FORMAT_BINARY, KFUSE_FORMAT_TEXT);
  CHECK(text.find("op: \"onnx.Relu\"") != std::string::npos);
  CHECK(json::parse(*convert(text, KFUSE_FORMAT_TEXT, KFUSE_FORMAT_JSON)) == json::parse(kGraph));
  CHECK(*convert("\xEF\xBB\xBF" + text, KFUSE_FORMAT_TEXT, KFUSE_FORMAT_BINARY) == binary);

  const StatusCode invalid = StatusCode::kInvalidArgument;
  check_error(convert(R"({"nods": []})", KFUSE_FORMAT_JSON, KFUSE_FORMAT_TEXT), invalid, "nods");
  check_error(convert("nods {}", KFUSE_FORMAT_TEXT, KFUSE_FORMAT_JSON), invalid, "nods");
  check_error(convert(binary.substr(0, 5), KFUSE_FORMAT_BINARY, KFUSE_FORMAT_JSON),
              StatusCode::kDataLoss, "the graph: it is cut off");
  check_error(convert(R"(inputs { name: "\xff" })", KFUSE_FORMAT_TEXT, KFUSE_FORMAT_BINARY),
              invalid, "not UTF-8");
  check_error(convert(kGraph, 3, KFUSE_FORMAT_JSON), invalid, "no format 3");
  check_error(convert(kGraph, KFUSE_FORMAT_JSON, -1), invalid, "no format -1");
}

TEST_CASE("a plan gives its bytes, its summary, its description and its sizes") {
  v1::Plan message = runtime::external_plan();
  (*message.mutable_steps(1)->mutable_external()->mutable_attributes())["start"].set_integer(0);
  const Owned<kfuse_plan> plan = open(message);
  CHECK(*get_bytes(kfuse_plan_bytes, plan.get()) == seal_plan(message));
  CHECK(get_json(kfuse_plan_summary, plan.get())["steps"]["external"] == 2);

  const json description = get_json(kfuse_plan_describe, plan.get());
  CHECK(description["buffers"][1]["dtype"] == "OPAQUE");
  CHECK(description["buffers"][6]["storage"] == "EXTERNAL");
  CHECK(description["kernels"][0]["ptx"].get<std::string>().empty());
  CHECK(description["steps"][0]["launch"]["kernel"] == 0);
  CHECK(description["steps"][1]["external"]["attributes"] == R"({"start": {"integer": "0"}})"_json);
  CHECK(description["steps"][2]["releases"] == json::array({3}));

  std::vector<int64_t> sizes(description["sizes"].size());
  const auto evaluate = [&](int64_t count, size_t size_count) {
    return to_status(kfuse_plan_evaluate(plan.get(), &count, 1, sizes.data(), size_count));
  };
  require_ok(evaluate(10, sizes.size()));
  CHECK(sizes[description["workspace_bytes"]] == 40);
  CHECK(sizes[description["buffers"][5]["shape"][0]] == 9);
  check_error(evaluate(0, sizes.size()), StatusCode::kFailedPrecondition, "symbol 0 is 0");
  check_error(evaluate(10, 1), StatusCode::kInvalidArgument, "sizes");
}

TEST_CASE("kfuse_run checks every guard") {
  const Owned<kfuse_executable> executable = load(runtime::external_plan());
  ExternalRun run;
  const int64_t three = 3;
  const int64_t two = 2;
  std::array<kfuse_tensor, 2> inputs = {
      {{run.x.data(), KFUSE_F32, 1, &three}, {nullptr, KFUSE_OPAQUE}}};
  std::array<kfuse_tensor, 2> outputs = {{{run.squares.data(), KFUSE_F32, 1, &two}, {}}};
  kfuse_run_arguments arguments{.struct_size = sizeof arguments,
                                .inputs = inputs.data(),
                                .input_count = 2,
                                .outputs = outputs.data(),
                                .output_count = 2,
                                .workspace = run.workspace.data(),
                                .framework = &run.framework};
  require_ok(to_status(kfuse_plan_workspace_bytes(open(runtime::external_plan()).get(), &arguments,
                                                  &arguments.workspace_bytes)));
  REQUIRE(arguments.workspace_bytes == 12);
  require_ok(to_status(kfuse_run(executable.get(), &arguments)));
  run.check_results();
  CHECK(run.released == std::vector<size_t>{3, 4});

  // Runs with one field changed.
  const auto check_with = [&](auto& field, auto value, StatusCode code, std::string_view text) {
    const auto saved = std::exchange(field, value);
    check_error(to_status(kfuse_run(executable.get(), &arguments)), code, text);
    field = saved;
  };
  const StatusCode guard = StatusCode::kFailedPrecondition;
  const StatusCode invalid = StatusCode::kInvalidArgument;
  check_with(inputs[0].dtype, KFUSE_I32, guard, "input 0: its dtype is i32");
  check_with(inputs[0].strides, &two, guard, "input 0: its strides are [2]");
  check_with(inputs[0].address, &run.x[1], guard, "input 0: its address");
  check_with(outputs[0].shape, &three, guard, "output 0: its shape is [3]");
  check_with(outputs[0].address, run.x.data(), invalid, "output 0 overlaps input 0");
  check_with(arguments.workspace, run.squares.data(), invalid, "the workspace overlaps output 0");
  check_with(inputs[0].dtype, 99, invalid, "input 0: there is no dtype 99");
  check_with(inputs[0].rank, -1, invalid, "its rank is -1");
  check_with(inputs[0].shape, nullptr, invalid, "`shape` is NULL");
  check_with(arguments.outputs, nullptr, invalid, "`outputs` is NULL");
  check_with(arguments.input_count, 1, invalid, "has 2 inputs, and was given 1");
  check_with(arguments.symbol_count, 1, invalid, "`symbols` is NULL");
  check_with(arguments.workspace_bytes, 11, invalid, "12 bytes of workspace");
  check_with(arguments.struct_size, 0, invalid, "struct_size of 0");
  check_with(arguments.framework, nullptr, invalid, "to a framework");
  check_with(run.framework.perform, nullptr, invalid, "`perform` is NULL");
  check_with(run.verdict, 7, StatusCode::kAborted, "the framework returned 7");
  check_with(run.should_throw, true, StatusCode::kInternal, "thrown by the framework");
  arguments.symbols = &two;
  check_with(arguments.symbol_count, 1, guard, "input 0: its shape is [3], and the plan needs [2]");
}

TEST_CASE("kfuse_run_packed takes symbols and addresses in one array") {
  const Owned<kfuse_executable> executable = load(runtime::external_plan());
  ExternalRun run;
  run.framework.release = nullptr;
  const auto word = [](const auto& array) { return reinterpret_cast<int64_t>(array.data()); };
  std::array<int64_t, 6> words = {3, word(run.x), 0, word(run.squares), 0, word(run.workspace)};
  const auto run_packed = [&] {
    return to_status(kfuse_run_packed(executable.get(), words.data(), nullptr, &run.framework));
  };
  require_ok(run_packed());
  run.check_results();
  words[1] += 4;
  check_error(run_packed(), StatusCode::kFailedPrecondition, "input 0: its address");
  words[0] = 1001;
  check_error(run_packed(), StatusCode::kFailedPrecondition, "symbol 0 is 1001");
}

TEST_CASE("a plan that acquires and frees its buffers runs in one workspace") {
  const Owned<kfuse_executable> executable = load(runtime::stepwise_plan());
  ExternalRun run;
  const auto word = [](const auto& array) { return reinterpret_cast<int64_t>(array.data()); };
  std::array<int64_t, 6> words = {3, word(run.x), 0, word(run.squares), 0, word(run.workspace)};
  require_ok(to_status(kfuse_run_packed(executable.get(), words.data(), nullptr, &run.framework)));
  run.check_results();
  CHECK(run.released == std::vector<size_t>{3, 4});
}

TEST_CASE("a struct of a later release is accepted while its new fields are zero") {
  struct {
    kfuse_client_options known{sizeof(kfuse_client_options) + sizeof(int64_t)};
    int64_t added = 0;
  } options;
  kfuse_client* client = nullptr;
  require_ok(to_status(kfuse_client_create(&options.known, &client)));
  kfuse_client_destroy(client);
  options.added = 1;
  check_error(to_status(kfuse_client_create(&options.known, &client)), StatusCode::kUnimplemented,
              "unknown to this version");
}

TEST_CASE("a call that fails says why, and leaves its result alone") {
  kfuse_plan* plan = nullptr;
  check_error(to_status(kfuse_plan_open("junk", 4, &plan)), StatusCode::kDataLoss, "checksum");
  check_error(to_status(kfuse_plan_open(nullptr, 4, &plan)), StatusCode::kInvalidArgument, "NULL");
  check_error(to_status(kfuse_run_packed(nullptr, nullptr, nullptr, nullptr)),
              StatusCode::kInvalidArgument, "`executable` is NULL");
  check_error(get_bytes(kfuse_device_arch, "tpu"), StatusCode::kInvalidArgument, "tpu");
  CHECK(plan == nullptr);
  CHECK(*get_bytes(kfuse_device_arch, "sim") == "sm_90");
}

// CTest puts something that is not a driver first on LD_LIBRARY_PATH for each of these two.
TEST_CASE("a driver that does not load", "[.broken_driver]") {
  check_error(get_bytes(kfuse_device_arch, "cuda"), StatusCode::kUnavailable,
              "cannot load the NVIDIA driver");
}

TEST_CASE("a driver that lacks a function", "[.ancient_driver]") {
  check_error(get_bytes(kfuse_device_arch, "cuda"), StatusCode::kUnavailable,
              "the NVIDIA driver is too old: it has no cu");
}

TEST_CASE("a struct's size must be one that a release had") {
  const auto create = [](size_t size) {
    const kfuse_client_options options{.struct_size = size, .timeout = -1};
    kfuse_client* client = nullptr;
    absl::Status status = to_status(kfuse_client_create(&options, &client));
    kfuse_client_destroy(client);
    return status;
  };
  check_error(create(sizeof(kfuse_client_options)), StatusCode::kInvalidArgument, "timeout");
  check_error(create(offsetof(kfuse_client_options, token)), StatusCode::kInvalidArgument,
              "struct_size of 32");
}

TEST_CASE("a client compiles and fetches through a private server") {
  const std::filesystem::path cache =
      std::filesystem::temp_directory_path() / fmt::format("kfuse-c-api-test-{}", getpid());
  setenv("KFUSE_CACHE_DIR", cache.c_str(), 1);
  unsetenv("KFUSE_SERVER");
  kfuse_client* client = nullptr;
  require_ok(to_status(kfuse_client_create(nullptr, &client)));
  const json capabilities = get_json(kfuse_client_capabilities, client);
  CHECK(capabilities["version"] == kfuse_version());

  const auto compile = [&](const char* arch, int32_t numerics) -> absl::StatusOr<json> {
    const kfuse_compile_options options{sizeof options, arch, KFUSE_FORMAT_JSON, numerics};
    kfuse_plan* plan = nullptr;
    KFUSE_RETURN_IF_ERROR(
        to_status(kfuse_client_compile(client, kGraph.data(), kGraph.size(), &options, &plan)));
    return get_json(kfuse_plan_summary, Owned<kfuse_plan>(plan, kfuse_plan_destroy).get());
  };
  const json first = testing::value_of(compile("sm_80", KFUSE_NUMERICS_DEFAULT));
  CHECK(first["cache"] == "miss");
  CHECK(first["nvrtc_compiles"] == 1);
  CHECK(compile("sm_80", KFUSE_NUMERICS_DEFAULT)->at("cache") == "hit");
  CHECK(compile("sm_80", KFUSE_NUMERICS_STRICT)->at("key") != first["key"]);
  check_error(compile("sm_1", KFUSE_NUMERICS_DEFAULT), StatusCode::kInvalidArgument, "sm_1");
  check_error(compile("sm_80", 3), StatusCode::kInvalidArgument, "no numerics 3");

  kfuse_plan* plan = nullptr;
  const auto compile_with = [&](const kfuse_compile_options& options) {
    kfuse_plan* made = nullptr;
    absl::Status status =
        to_status(kfuse_client_compile(client, kGraph.data(), kGraph.size(), &options, &made));
    kfuse_plan_destroy(made);
    return status;
  };
  // To a program built against release 0.1.0, what lies at `device` is not the struct's.
  kfuse_compile_options options{.struct_size = offsetof(kfuse_compile_options, device),
                                .arch = "sm_80",
                                .format = KFUSE_FORMAT_JSON,
                                .device = "tpu"};
  require_ok(compile_with(options));
  options.struct_size = offsetof(kfuse_compile_options, cuda_version);
  check_error(compile_with(options), StatusCode::kInvalidArgument, "struct_size of 32");
  options.struct_size = sizeof options;
  check_error(compile_with(options), StatusCode::kInvalidArgument, "tpu");
  options.arch = nullptr;
  options.device = nullptr;
  check_error(compile_with(options), StatusCode::kInvalidArgument, "`arch` is NULL");

  kfuse_model* model = nullptr;
  kfuse_session* session = nullptr;
  require_ok(to_status(kfuse_model_parse(kGraph.data(), kGraph.size(), "none.json", &model)));
  check_error(to_status(kfuse_session_open(model, client, &options, &session)),
              StatusCode::kInvalidArgument, "`device` is NULL");
  kfuse_model_destroy(model);

  check_error(to_status(kfuse_client_fetch(client, std::string(64, '0').c_str(), &plan)),
              StatusCode::kNotFound, "");
  require_ok(to_status(kfuse_client_fetch(client, first["key"].get<std::string>().c_str(), &plan)));
  CHECK(get_json(kfuse_plan_summary, plan)["kernels"] == first["kernels"]);
  kfuse_plan_destroy(plan);
  kfuse_client_destroy(client);
  std::error_code ignored;  // The server may still be closing its files.
  std::filesystem::remove_all(cache, ignored);
}

}  // namespace
}  // namespace kfuse
