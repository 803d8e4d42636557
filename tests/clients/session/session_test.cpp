// A session on a device's own memory. test_entry_points.py runs sessions on the host's.
#include "clients/session/session.h"

#include <cstring>

#include "proto/hints.h"
#include "tests/server/harness.h"
#include "tests/testing.h"
#include "tests/virtual_gpu/control.h"

namespace kfuse::testing {
namespace {

using runtime::Address;

constexpr std::string_view kGraph = R"(
  symbols { name: "n" }
  inputs { name: "x" type { dtype: F32 shape: ["n", "2"] } }
  inputs { name: "axes" type { dtype: I64 shape: "1" } }
  inputs { name: "weight" type { dtype: F32 shape: "2" } }
  nodes { op: "onnx.Mul" inputs: ["x", "weight"] outputs: "scaled" }
  nodes { op: "onnx.ReduceSum" inputs: ["scaled", "axes"] outputs: "y" }
  outputs { name: "y" })";

Tensor floats(std::vector<int64_t> shape, const std::vector<float>& values) {
  Tensor tensor = Tensor::zeros(DType::kF32, std::move(shape));
  std::memcpy(tensor.bytes.data(), values.data(), tensor.bytes.size());
  return tensor;
}

// A framework's side of a run on the GPU's memory.
class Framework {
 public:
  Framework() { REQUIRE(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS); }

  absl::StatusOr<Tensor> sum(Session& session, const Tensor& x, int64_t axis) {
    runtime::Memory& input = allocate(std::ssize(x.bytes));
    require_ok(input.write(0, x.bytes));
    const std::array<int64_t, 1> one = {1};
    const std::vector<int64_t> strides = runtime::row_major_strides(x.shape);
    const std::array<runtime::TensorView, 2> inputs = {
        {{x.dtype, x.shape, strides, input.address()},
         {DType::kI64, one, one, reinterpret_cast<Address>(&axis)}}};
    runtime::TensorLayout layout;
    const runtime::Memory* output = nullptr;
    const auto allocate_output = [&](size_t /*position*/, const runtime::TensorLayout& wanted) {
      layout = wanted;
      output = &allocate(wanted.bytes);
      return output->address();
    };
    const auto allocate_workspace = [&](int64_t bytes) { return allocate(bytes).address(); };
    KFUSE_ASSIGN_OR_RETURN(const std::vector<Address> outputs,
                           session.enqueue({inputs, allocate_output, allocate_workspace, stream_}));
    CHECK(outputs == std::vector{output->address()});
    REQUIRE(cuStreamSynchronize(stream_) == CUDA_SUCCESS);
    return runtime::gather(value_of(output->read(0, layout.bytes)), layout);
  }

 private:
  runtime::Memory& allocate(int64_t bytes) {
    return *blocks_.emplace_back(value_of(device_->allocate(bytes)));
  }

  std::unique_ptr<runtime::Device> device_ = value_of(runtime::open_device("cuda"));
  std::vector<std::unique_ptr<runtime::Memory>> blocks_;
  CUstream stream_ = nullptr;
};

TEST_CASE("a session enqueues runs on the caller's memory, and its plans share the weights") {
  virtual_gpu::reset();
  CUcontext context = nullptr;
  REQUIRE(cuInit(0) == CUDA_SUCCESS);
  REQUIRE(cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
  REQUIRE(cuCtxPushCurrent(context) == CUDA_SUCCESS);
  const TemporaryFolder folder;
  const ServerProcess server(folder.path());
  setenv("KFUSE_LOCAL_CACHE", "0", 1);

  formats::Model model = value_of(formats::parse_model(kGraph, "graph.txtpb"));
  int reads = 0;
  model.shaping_inputs = {"axes"};
  model.weights["weight"] = [&] {
    ++reads;
    return floats({2}, {1, 10});
  };
  Session session(std::move(model), value_of(runtime::open_device("cuda")),
                  std::make_shared<Client>(server.address()), {});
  Framework framework;
  const Tensor x = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  CHECK(value_of(framework.sum(session, x, 1)) == floats({3, 1}, {21, 43, 65}));
  CHECK(value_of(framework.sum(session, x, 0)) == floats({1, 2}, {9, 120}));
  const int modules = virtual_gpu::statistics().ptx_compiled;
  CHECK(value_of(framework.sum(session, floats({1, 2}, {7, 8}), 1)) == floats({1, 1}, {87}));
  CHECK(virtual_gpu::statistics().ptx_compiled == modules);
  CHECK(reads == 1);
  check_error(framework.sum(session, floats({2, 3}, {1, 2, 3, 4, 5, 6}), 1),
              absl::StatusCode::kFailedPrecondition, "input 0: its shape is [2, 3]");
}

TEST_CASE("a hint counts as the nearest in ratio of 2, 16, 128 and so on") {
  const auto [hint, rounded] = GENERATE(table<int64_t, int64_t>({{-1, 1024},
                                                                 {0, 1024},
                                                                 {1, 2},
                                                                 {5, 2},
                                                                 {6, 16},
                                                                 {45, 16},
                                                                 {46, 128},
                                                                 {2896, 1024},
                                                                 {2897, 8192},
                                                                 {INT64_MAX, int64_t{1} << 61}}));
  CHECK(rounded_hint(hint) == rounded);
  CHECK(rounded_hint(rounded) == rounded);
}

}  // namespace
}  // namespace kfuse::testing
