#include "tests/virtual_gpu/model.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "support/environment.h"

namespace kfuse::virtual_gpu {
namespace {

Machine machine_of_environment() {
  const std::string arch = environment_variable("KFUSE_VIRTUAL_GPU_ARCH");
  if (arch.empty()) return {};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool is_hidden = visible != nullptr && *visible != '0';
  return {.gpus = std::vector(is_hidden ? 0 : 1, std::stoi(arch)),
          .driver_version = CUDA_VERSION,
          .is_null = environment_variable("KFUSE_VIRTUAL_GPU") == "null"};
}

struct Process {
  std::mutex mutex;
  std::optional<Driver> driver{machine_of_environment()};
  // The machine's, for threads that do not hold the lock.
  std::atomic<bool> is_null = driver->machine.is_null;
  std::atomic<int64_t> launches = 0;
};

// Never destroyed, since the driver may be called at exit.
Process& process() {
  static auto* const kProcess = [] {
    pthread_atfork([] { process().mutex.lock(); }, [] { process().mutex.unlock(); },
                   [] {
                     process().driver->is_forked = process().driver->is_initialized;
                     process().mutex.unlock();
                   });
    return new Process;
  }();
  return *kProcess;
}

thread_local bool is_thread_muted = false;
thread_local int64_t thread_launches = 0;

}  // namespace

Pages::Pages(size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start != MAP_FAILED) bytes_ = {static_cast<char*>(start), bytes};
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Driver::Driver(Machine given) : machine(std::move(given)) {
  static uint64_t contexts_made = 0;
  for (const int arch : machine.gpus) {
    CUctx_st& context = contexts.emplace_back();
    context.device = static_cast<CUdevice>(contexts.size() - 1);
    context.arch = arch;
    context.id = ++contexts_made;
  }
}

char* Driver::host_address(CUdeviceptr address, size_t bytes) const {
  auto block = allocations.upper_bound(address);
  if (block == allocations.begin()) return nullptr;
  const auto& [start, pages] = *--block;
  const bool fits = address + bytes <= start + pages.bytes().size();
  return fits ? pages.bytes().data() + (address - start) : nullptr;
}

CUresult Driver::find_stream(CUstream& handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != &current()->null_stream) {
    const bool is_ours = holds(streams, handle) && handle->context == current();
    return is_ours ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  }
  handle = &current()->null_stream;
  for (const CUstream_st& stream : streams) {
    if (stream.context == current() && stream.is_blocking && stream.capture) {
      return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
  }
  return CUDA_SUCCESS;
}

CUresult Driver::enqueue(CUstream handle, Work work) {
  KFUSE_DRIVER_TRY(find_stream(handle));
  if (handle->capture) {
    KFUSE_DRIVER_REQUIRE(!handle->capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    handle->capture->graph.nodes.push_back(std::move(work));
  } else {
    current()->pending.emplace_back(handle, std::move(work));
  }
  return CUDA_SUCCESS;
}

CUresult Driver::synchronize(CUstream handle) {
  ++statistics.slow_calls;
  KFUSE_DRIVER_TRY(find_stream(handle));
  if (handle->capture) {
    handle->capture->is_invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return drain([&](CUstream stream) {
    return stream == handle || (stream->is_blocking && handle->is_blocking);
  });
}

CUresult Driver::drain(const std::function<bool(CUstream)>& wanted) {
  CUctx_st& context = *current();
  for (auto& [stream, work] : std::exchange(context.pending, {})) {
    if (!wanted(stream)) {
      context.pending.emplace_back(stream, std::move(work));
    } else if (const absl::Status status = work(); !status.ok()) {
      statistics.fault = std::string(status.message());
      // A process on the virtual GPU has no other way to learn the cause.
      fmt::print(stderr, "virtual GPU: {}\n", statistics.fault);
      return context.fault =
                 absl::IsAborted(status) ? CUDA_ERROR_ASSERT : CUDA_ERROR_ILLEGAL_ADDRESS;
    }
  }
  return CUDA_SUCCESS;
}

CUresult Driver::flush(CUstream handle) {
  KFUSE_DRIVER_TRY(find_stream(handle));
  if (!handle->capture) synchronize(handle);
  return CUDA_SUCCESS;
}

CUresult Driver::admit_unsafe_call() {
  ++statistics.slow_calls;
  const CUstreamCaptureMode mode = thread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (CUstream_st& stream : streams) {
    if (!stream.capture || stream.capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_are_global =
        mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream.capture->mode == mode;
    if (both_are_global || stream.capture->thread == std::this_thread::get_id()) {
      stream.capture->is_invalidated = true;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
  }
  return CUDA_SUCCESS;
}

CUresult serve(std::string_view function, Needs needs, absl::FunctionRef<CUresult(Driver&)> body) {
  const std::lock_guard lock(process().mutex);
  Driver& driver = *process().driver;
  if (const auto failure = driver.failures.find(function); failure != driver.failures.end()) {
    return failure->second;
  }
  KFUSE_DRIVER_REQUIRE(!driver.is_forked, CUDA_ERROR_NOT_INITIALIZED);
  KFUSE_DRIVER_REQUIRE(needs == Needs::kNothing || driver.is_initialized,
                       CUDA_ERROR_NOT_INITIALIZED);
  if (needs == Needs::kContext) {
    KFUSE_DRIVER_REQUIRE(driver.current() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    KFUSE_DRIVER_TRY(driver.current()->fault);
  }
  return body(driver);
}

bool without_lock(bool (*work)()) {
  process().mutex.unlock();
  const bool has_succeeded = work();
  process().mutex.lock();
  return has_succeeded;
}

bool is_null() { return is_thread_muted || process().is_null; }

bool launches_nothing() {
  ++thread_launches;
  ++process().launches;
  return is_null();
}

void reset(Machine machine) {
  const std::lock_guard lock(process().mutex);
  process().is_null = machine.is_null;
  process().driver.emplace(std::move(machine));
}

void pair_cubin(std::string cubin, std::string ptx) {
  const std::lock_guard lock(process().mutex);
  process().driver->cubins[std::move(cubin)] = std::move(ptx);
}

void fail(std::string function, CUresult result) {
  const std::lock_guard lock(process().mutex);
  process().driver->failures[std::move(function)] = result;
}

Statistics statistics() {
  const std::lock_guard lock(process().mutex);
  return process().driver->statistics;
}

}  // namespace kfuse::virtual_gpu

using namespace kfuse::virtual_gpu;

int64_t virtual_gpu_launches() { return process().launches; }

int64_t virtual_gpu_thread_launches() { return thread_launches; }

void virtual_gpu_mute(bool is_muted) { is_thread_muted = is_muted; }

bool virtual_gpu_is_muted() { return is_thread_muted; }

void* virtual_gpu_host_address(CUdeviceptr address) {
  const std::lock_guard lock(process().mutex);
  return process().driver->host_address(address, 0);
}
