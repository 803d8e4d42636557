// The driver's entry points for memory. Device addresses are the simulator's, so the host
// cannot use one by mistake.

#include <cstring>

#include "support/status.h"
#include "tests/virtual_gpu/model.h"

namespace kfuse::virtual_gpu {
namespace {

bool is_allocated(const Driver& driver, CUdeviceptr address, size_t bytes) {
  return driver.host_address(address, bytes) != nullptr;
}

template <typename Element>
CUresult fill_async(const char* function, CUdeviceptr address, Element value, size_t count,
                    CUstream stream) {
  if (launches_nothing()) return CUDA_SUCCESS;
  return serve(function, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(address % sizeof value == 0, CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_REQUIRE(is_allocated(driver, address, count * sizeof value),
                         CUDA_ERROR_INVALID_VALUE);
    return driver.enqueue(stream, [=, &driver] {
      return driver.memory.memset(address, std::as_bytes(std::span(&value, 1)), count).status();
    });
  });
}

}  // namespace
}  // namespace kfuse::virtual_gpu

using namespace kfuse;
using namespace kfuse::virtual_gpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(address != nullptr && bytes != 0, CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_TRY(driver.admit_unsafe_call());
    KFUSE_DRIVER_REQUIRE(bytes <= kMemoryBytes, CUDA_ERROR_OUT_OF_MEMORY);
    Pages pages(bytes);
    // Its bytes may be read: a copy to the host takes in the gaps of a strided tensor.
    const absl::StatusOr<sim::Address> mapped =
        driver.memory.map("an allocation", pages.bytes().data(), bytes, sim::Access::kInitialized);
    KFUSE_DRIVER_REQUIRE(mapped.ok(), CUDA_ERROR_OUT_OF_MEMORY);
    if (!driver.machine.is_null) std::ranges::fill(pages.bytes(), '\xa5');
    driver.allocations.emplace(*mapped, std::move(pages));
    *address = *mapped;
    ++driver.statistics.live_allocations;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_TRY(driver.admit_unsafe_call());
    KFUSE_DRIVER_REQUIRE(driver.memory.unmap(address).ok(), CUDA_ERROR_INVALID_VALUE);
    driver.allocations.erase(address);
    --driver.statistics.live_allocations;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    size_t left = driver.machine.free_bytes;
    for (const auto& [address, pages] : driver.allocations) {
      left -= std::min(left, pages.bytes().size());
    }
    KFUSE_DRIVER_TRY(answer(free, left));
    return answer(total, kMemoryBytes);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    constexpr unsigned kKnownFlags =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    KFUSE_DRIVER_REQUIRE(pointer != nullptr && bytes != 0 && (flags & ~kKnownFlags) == 0,
                         CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_TRY(driver.admit_unsafe_call());
    Driver::HostAllocation block{std::vector<char>(bytes, '\xa5')};
    *pointer = block.bytes.data();
    if ((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0) {
      const absl::StatusOr<sim::Address> mapped =
          driver.memory.map("host memory", *pointer, bytes, sim::Access::kInitialized);
      KFUSE_DRIVER_REQUIRE(mapped.ok(), CUDA_ERROR_OUT_OF_MEMORY);
      block.device_address = *mapped;
    }
    driver.host_allocations[*pointer] = std::move(block);
    ++driver.statistics.live_allocations;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    const auto block = driver.host_allocations.find(pointer);
    KFUSE_DRIVER_REQUIRE(address != nullptr && flags == 0 &&
                             block != driver.host_allocations.end() &&
                             block->second.device_address != 0,
                         CUDA_ERROR_INVALID_VALUE);
    *address = block->second.device_address;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_TRY(driver.admit_unsafe_call());
    const auto block = driver.host_allocations.extract(pointer);
    KFUSE_DRIVER_REQUIRE(block, CUDA_ERROR_INVALID_VALUE);
    const CUdeviceptr mapped = block.mapped().device_address;
    KFUSE_DRIVER_REQUIRE(mapped == 0 || driver.memory.unmap(mapped).ok(), CUDA_ERROR_INVALID_VALUE);
    --driver.statistics.live_allocations;
    return CUDA_SUCCESS;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(
        attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && is_allocated(driver, address, 0),
        CUDA_ERROR_INVALID_VALUE);
    return answer(static_cast<CUdeviceptr*>(value), address);
  });
}

// Returns once the bytes are staged, as a copy from pageable memory may. A graph reads them anew
// at each replay.
CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes,
                           CUstream stream) {
  if (launches_nothing()) return CUDA_SUCCESS;
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(is_allocated(driver, destination, bytes), CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_TRY(driver.find_stream(stream));
    std::string staged(static_cast<const char*>(source), stream->capture ? 0 : bytes);
    return driver.enqueue(stream, [=, &driver, staged = std::move(staged)] {
      KFUSE_ASSIGN_OR_RETURN(const auto target, driver.memory.write(destination, bytes));
      std::memcpy(target.data(), staged.empty() ? source : staged.data(), bytes);
      return absl::OkStatus();
    });
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, size_t bytes) {
  KFUSE_DRIVER_TRY(serve(__func__, Needs::kContext, &Driver::admit_unsafe_call));
  return cuMemcpyHtoDAsync(destination, source, bytes, nullptr);
}

// Returns once the bytes have arrived, as a copy to pageable memory does.
CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  if (launches_nothing()) {
    std::memset(destination, 0, bytes);
    return CUDA_SUCCESS;
  }
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(is_allocated(driver, source, bytes), CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_TRY(driver.enqueue(stream, [=, &driver] {
      KFUSE_ASSIGN_OR_RETURN(const auto data, driver.memory.read(source, bytes));
      std::memcpy(destination, data.data(), bytes);
      return absl::OkStatus();
    }));
    return driver.flush(stream);
  });
}

CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t bytes) {
  KFUSE_DRIVER_TRY(serve(__func__, Needs::kContext, &Driver::admit_unsafe_call));
  KFUSE_DRIVER_TRY(cuMemcpyDtoHAsync(destination, source, bytes, nullptr));
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes,
                           CUstream stream) {
  if (launches_nothing()) return CUDA_SUCCESS;
  return serve(__func__, Needs::kContext, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(
        is_allocated(driver, destination, bytes) && is_allocated(driver, source, bytes),
        CUDA_ERROR_INVALID_VALUE);
    return driver.enqueue(
        stream, [=, &driver] { return driver.memory.memcpy(destination, source, bytes).status(); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill_async(__func__, address, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fill_async(__func__, address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fill_async(__func__, address, value, count, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
