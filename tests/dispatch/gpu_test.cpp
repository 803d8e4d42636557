// A request's description of its GPU, and the hints of its symbols.
#include <set>

#include "kfuse/v1/plan.pb.h"
#include "server/translation.h"
#include "tests/dispatch/requests.h"

namespace kfuse::testing {
namespace {

v1::Gpu gpu_with(uint32_t multiprocessors, uint32_t shared_bytes = 0, uint64_t l2_bytes = 0,
                 uint32_t cluster_blocks = 0) {
  v1::Gpu gpu;
  gpu.set_multiprocessors(multiprocessors);
  gpu.set_shared_bytes_per_block(shared_bytes);
  gpu.set_l2_bytes(l2_bytes);
  gpu.set_max_cluster_blocks(cluster_blocks);
  return gpu;
}

absl::StatusOr<Translation> begin_for(const std::string& graph, int arch, const v1::Gpu& gpu = {},
                                      v1::Numerics numerics = v1::DEFAULT) {
  v1::CompileRequest request = request_for(graph);
  *request.mutable_gpu() = gpu;
  request.set_numerics(numerics);
  StageTimes times;
  return Translation::begin(request, arch, times);
}

v1::Plan plan_for(const std::string& graph, int arch, const v1::Gpu& gpu = {}) {
  StageTimes times;
  return value_of(value_of(begin_for(graph, arch, gpu)).draft_plan(times));
}

std::string row_maxima(int64_t hint) {
  return fmt::format("symbols {{ name: 'n' hint: {} }}", hint) +
         input("x", "F32", {"n", "4000000"}) + node("y", "onnx.ReduceMax", {"x", "axes"}) +
         "constants { name: 'axes' dtype: I64 shape: 1 integers: 1 }";
}

TEST_CASE("persistent blocks fill the GPU that the request describes") {
  const std::string graph = input("x", "F32", {"16384", "4096"}) +
                            node("p", "onnx.Softmax", {"x"}) +
                            "constants { name: 'axes' dtype: I64 shape: 1 integers: 0 }" +
                            node("y", "onnx.ReduceSum", {"x", "axes"}) + "outputs { name: 'p' }";
  const auto blocks = [&](int arch, const v1::Gpu& gpu) {
    const v1::Plan plan = plan_for(graph, arch, gpu);
    return plan.sizes(static_cast<int>(plan.steps(0).launch().blocks())).constant();
  };
  CHECK(blocks(90, {}) == 264);
  CHECK(blocks(80, {}) == 216);
  CHECK(blocks(90, gpu_with(114)) == 228);
}

TEST_CASE("a plan asks for no larger a cluster, and no more shared memory, than the GPU has") {
  const std::string graph =
      input("x", "BF16", {"4096", "80000"}) + node("y", "onnx.Softmax", {"x"});
  const auto has = [](const v1::Plan& plan, std::string_view text) {
    return plan.kernels(0).source().find(text) != std::string::npos;
  };
  CHECK(has(plan_for(graph, 90), "__cluster_dims__(8,"));
  CHECK(has(plan_for(graph, 90, gpu_with(16, 0, 0, 7)), "__cluster_dims__(4,"));
  const v1::Plan unclustered = plan_for(graph, 90, gpu_with(16, 0, 0, 1));
  CHECK_FALSE(has(unclustered, "__cluster_dims__"));
  CHECK(unclustered.steps(0).launch().shared_bytes() == 160000);
  CHECK(plan_for(graph, 90, gpu_with(16, 99 << 10, 0, 1)).steps(0).launch().shared_bytes() == 0);
}

TEST_CASE("a few long rows are split if a hint says that they are few") {
  CHECK(plan_for(row_maxima(3), 90).steps_size() == 2);
  CHECK(plan_for(row_maxima(10000), 90).steps_size() == 1);
}

TEST_CASE("hints that would make a size negative do no harm") {
  const std::string graph = "symbols { name: 'n' hint: 40 } symbols { name: 'm' hint: 20 }" +
                            input("x", "F32", {"n - m - 8", "64"}) +
                            node("y", "onnx.Softmax", {"x"});
  CHECK(plan_for(graph, 90).steps_size() == 1);
}

TEST_CASE("a fleet's requests have few keys") {
  const auto key = [](int64_t hint, int arch, const v1::Gpu& gpu,
                      v1::Numerics numerics = v1::DEFAULT) {
    return value_of(begin_for(row_maxima(hint), arch, gpu, numerics)).digest().hex();
  };
  // As the drivers of an H100 SXM and of an A100 describe them.
  CHECK(key(0, 90, gpu_with(132, 232448, 50 << 20, 16)) == key(0, 90, {}));
  CHECK(key(0, 80, gpu_with(108, 166912, 40 << 20, 1)) == key(0, 80, {}));
  CHECK(key(0, 90, {}, v1::FAST) == key(0, 90, {}));
  CHECK(key(0, 90, {}, v1::STRICT) != key(0, 90, {}));

  std::set<std::string> keys;
  for (int64_t hint = 1; hint <= 10000; hint += 1 + hint / 10) keys.insert(key(hint, 90, {}));
  CHECK(keys.size() == 5);
  CHECK(keys.contains(key(0, 90, {})));
  for (const v1::Gpu& gpu :
       {gpu_with(114), gpu_with(0, 99 << 10), gpu_with(0, 0, 6 << 20), gpu_with(0, 0, 0, 4)})
    CHECK(keys.insert(key(0, 90, gpu)).second);
}

TEST_CASE("a GPU that cannot exist is refused") {
  check_error(begin_for(row_maxima(0), 90, gpu_with(1 << 30)), absl::StatusCode::kInvalidArgument,
              "gpu.multiprocessors is 1073741824, and must be from 1 to 4096");
  check_error(begin_for(row_maxima(0), 90, gpu_with(0, 227)), absl::StatusCode::kInvalidArgument,
              "gpu.shared_bytes_per_block is 227");
}

}  // namespace
}  // namespace kfuse::testing
