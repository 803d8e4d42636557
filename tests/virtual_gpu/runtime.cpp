// The CUDA runtime, as far as PyTorch calls it, written on the driver. Errors, streams and graphs
// are numbered and held alike in both. The names and texts of errors come from the real runtime.

#include <cstring>

#include "tests/virtual_gpu/model.h"

// The tests' PyTorch is built for CUDA 13, whose structs and signatures differ from 12's.
#if CUDA_VERSION >= 13000

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

namespace kfuse::virtual_gpu {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local int current_gpu = 0;

cudaError_t noted(CUresult result) {
  if (result != CUDA_SUCCESS) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

CUresult bind_primary_context(int gpu) {
  CUcontext context = nullptr;
  KFUSE_DRIVER_TRY(cuInit(0));
  KFUSE_DRIVER_TRY(cuDevicePrimaryCtxRetain(&context, gpu));
  KFUSE_DRIVER_TRY(cuCtxSetCurrent(context));
  current_gpu = gpu;
  return CUDA_SUCCESS;
}

// Calls the driver, in the primary context of the thread's GPU.
template <typename Function, typename... Arguments>
cudaError_t in_context(const Function& function, Arguments... arguments) {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  const CUresult bound = context != nullptr ? CUDA_SUCCESS : bind_primary_context(current_gpu);
  return noted(bound == CUDA_SUCCESS ? function(arguments...) : bound);
}

cudaError_t on_driver(const char* function, absl::FunctionRef<CUresult(Driver&)> body) {
  return in_context(serve, function, Needs::kContext, body);
}

CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

int attribute(CUdevice_attribute which, int gpu) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, gpu);
  return value;
}

// The simulator has no code for a kernel that PyTorch was built with.
cudaError_t launch_foreign_kernel() {
  return launches_nothing() ? cudaSuccess : noted(CUDA_ERROR_NOT_SUPPORTED);
}

// An event has no state: the work before it is done when it is recorded.
char the_event;

}  // namespace
}  // namespace kfuse::virtual_gpu

using namespace kfuse::virtual_gpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) { return noted(cuDriverGetVersion(version)); }

cudaError_t cudaRuntimeGetVersion(int* version) { return noted(answer(version, CUDART_VERSION)); }

// Devices.

cudaError_t cudaGetDeviceCount(int* count) {
  const CUresult result = cuInit(0);
  return noted(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

cudaError_t cudaGetDevice(int* gpu) { return noted(answer(gpu, current_gpu)); }

cudaError_t cudaSetDevice(int gpu) { return noted(bind_primary_context(gpu)); }

cudaError_t cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int gpu) {
  return in_context(cuDeviceGetAttribute, value, static_cast<CUdevice_attribute>(which), gpu);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  CUdevice device = 0;
  if (const cudaError_t error = in_context(cuDeviceGet, &device, gpu)) return error;
  cudaDeviceProp& p = *properties = {};
  cuDeviceGetName(p.name, sizeof p.name, gpu);
  p.totalGlobalMem = kMemoryBytes;
#define KFUSE_PROPERTY(field, name) p.field = attribute(CU_DEVICE_ATTRIBUTE_##name, gpu)
  KFUSE_PROPERTY(major, COMPUTE_CAPABILITY_MAJOR);
  KFUSE_PROPERTY(minor, COMPUTE_CAPABILITY_MINOR);
  KFUSE_PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT);
  KFUSE_PROPERTY(warpSize, WARP_SIZE);
  KFUSE_PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
  KFUSE_PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
  KFUSE_PROPERTY(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
  KFUSE_PROPERTY(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
  KFUSE_PROPERTY(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  KFUSE_PROPERTY(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  KFUSE_PROPERTY(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
  KFUSE_PROPERTY(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
  KFUSE_PROPERTY(l2CacheSize, L2_CACHE_SIZE);
  KFUSE_PROPERTY(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH);
  KFUSE_PROPERTY(maxThreadsDim[0], MAX_BLOCK_DIM_X);
  KFUSE_PROPERTY(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
  KFUSE_PROPERTY(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
  KFUSE_PROPERTY(maxGridSize[0], MAX_GRID_DIM_X);
  KFUSE_PROPERTY(maxGridSize[1], MAX_GRID_DIM_Y);
  KFUSE_PROPERTY(maxGridSize[2], MAX_GRID_DIM_Z);
#undef KFUSE_PROPERTY
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return in_context(cuMemGetInfo, free, total);
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return in_context(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(pointer), bytes);
}

cudaError_t cudaFree(void* pointer) {
  if (const cudaError_t error = cudaDeviceSynchronize()) return error;
  return pointer == nullptr ? cudaSuccess : in_context(cuMemFree, device_address(pointer));
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return in_context(cuMemHostAlloc, pointer, bytes, flags);
}

cudaError_t cudaFreeHost(void* pointer) { return in_context(cuMemFreeHost, pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return on_driver(__func__, [&](Driver& driver) {
    *attributes = {.type = cudaMemoryTypeUnregistered};
    if (driver.host_allocations.contains(pointer)) {
      attributes->type = cudaMemoryTypeHost;
    } else if (driver.host_address(device_address(pointer), 0) != nullptr) {
      attributes->type = cudaMemoryTypeDevice;
    }
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return in_context(cuMemcpyHtoDAsync, device_address(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
      return in_context(cuMemcpyDtoHAsync, to, device_address(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
      return in_context(cuMemcpyDtoDAsync, device_address(to), device_address(from), bytes, stream);
    default: return noted(CUDA_ERROR_NOT_SUPPORTED);
  }
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (const cudaError_t error = cudaMemcpyAsync(to, from, bytes, kind, nullptr)) return error;
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpy2DAsync(void*, size_t, const void*, size_t, size_t, size_t, cudaMemcpyKind,
                              cudaStream_t) {
  return launch_foreign_kernel();
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return in_context(cuMemsetD8Async, device_address(to), value, bytes, stream);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return in_context(cuStreamCreate, stream, CU_STREAM_DEFAULT);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return in_context(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return in_context(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return noted(answer(event, reinterpret_cast<cudaEvent_t>(&the_event)));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

// A capture cannot spread to a second stream.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t stream, unsigned) {
  return on_driver(__func__, [&](Driver& driver) {
    KFUSE_DRIVER_TRY(driver.find_stream(stream));
    KFUSE_DRIVER_REQUIRE(!stream->capture || driver.machine.is_null, CUDA_ERROR_NOT_SUPPORTED);
    return driver.flush(stream);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaEventQuery(cudaEvent_t) {
  return on_driver(__func__, [](Driver&) { return CUDA_SUCCESS; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaEventQuery(event); }

cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned) {
  return cudaEventQuery(event);
}

// Everything takes as long, so a tuner keeps its first candidate.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return noted(answer(milliseconds, 1));
}

// Graphs. They last as long as the process.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return in_context(cuThreadExchangeStreamCaptureMode,
                    reinterpret_cast<CUstreamCaptureMode*>(mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return in_context(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return in_context(cuStreamEndCapture, stream, graph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return in_context(cuStreamIsCapturing, stream, reinterpret_cast<CUstreamCaptureStatus*>(status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependency_count) {
  if (const cudaError_t error = cudaStreamIsCapturing(stream, status)) return error;
  if (*status == cudaStreamCaptureStatusNone) return cudaSuccess;
  if (id != nullptr) *id = stream->capture->id;
  if (graph != nullptr) *graph = &stream->capture->graph;
  if (dependency_count != nullptr) *dependency_count = 0;
  return cudaSuccess;
}

// A null machine records no nodes, and PyTorch warns of an empty graph.
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return noted(answer(count, is_null() ? 1 : graph->nodes.size()));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return in_context(cuGraphInstantiate, executable, graph, 0);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return in_context(cuGraphLaunch, executable, stream);
}

cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

// PyTorch's own kernels.

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion =
      10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, current_gpu) +
      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, current_gpu);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return noted(answer(blocks, 2));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return noted(answer(blocks, 2));
}

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return launch_foreign_kernel();
}

cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return launch_foreign_kernel();
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**) {
  return launch_foreign_kernel();
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc writes a launch as these two calls.
extern "C" [[gnu::visibility("default")]] cudaError_t __cudaGetKernel() { return cudaSuccess; }

extern "C" [[gnu::visibility("default")]] cudaError_t __cudaLaunchKernel() {
  return launch_foreign_kernel();
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
