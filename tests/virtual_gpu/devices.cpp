// The driver's entry points for errors and devices.

#include "tests/virtual_gpu/model.h"

namespace kfuse::virtual_gpu {
namespace {

const char* error_name(CUresult error) {
#define KFUSE_ERROR_CASE(name) \
  case name: return #name
  switch (error) {
    KFUSE_ERROR_CASE(CUDA_ERROR_ASSERT);
    KFUSE_ERROR_CASE(CUDA_ERROR_ILLEGAL_ADDRESS);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_CONTEXT);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_DEVICE);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_HANDLE);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_IMAGE);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_PTX);
    KFUSE_ERROR_CASE(CUDA_ERROR_INVALID_VALUE);
    KFUSE_ERROR_CASE(CUDA_ERROR_NOT_FOUND);
    KFUSE_ERROR_CASE(CUDA_ERROR_NOT_INITIALIZED);
    KFUSE_ERROR_CASE(CUDA_ERROR_NOT_READY);
    KFUSE_ERROR_CASE(CUDA_ERROR_NOT_SUPPORTED);
    KFUSE_ERROR_CASE(CUDA_ERROR_NO_DEVICE);
    KFUSE_ERROR_CASE(CUDA_ERROR_OUT_OF_MEMORY);
    KFUSE_ERROR_CASE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    KFUSE_ERROR_CASE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    default: return nullptr;
  }
#undef KFUSE_ERROR_CASE
}

CUcontext context_of(Driver& driver, CUdevice device) {
  if (device < 0 || device >= std::ssize(driver.contexts)) return nullptr;
  return &*std::next(driver.contexts.begin(), device);
}

std::optional<int> attribute_of(int arch, CUdevice_attribute attribute) {
  const Card card = card_of(arch);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return arch / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return arch % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return card.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return card.threads_per_multiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return card.threads_per_multiprocessor == 2048 ? 32 : 16;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return card.shared_bytes_per_block;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return card.shared_bytes_per_block + (arch >= 80 ? 1024 : 0);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return card.l2_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 1 << 16;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    // An H100's, in kHz and in bits.
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'980'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    default: return std::nullopt;
  }
}

}  // namespace

// An H100, an A100, an A10 or a T4. The shared memory is from the programming guide's table.
Card card_of(int arch) {
  if (arch / 10 >= 9 && arch / 10 <= 11) return {132, 2048, 227 << 10, 50 << 20};
  if (arch == 80 || arch == 87) return {108, 2048, 163 << 10, 40 << 20};
  return arch > 80 ? Card{72, 1536, 99 << 10, 6 << 20} : Card{40, 1024, 64 << 10, 4 << 20};
}

}  // namespace kfuse::virtual_gpu

using namespace kfuse::virtual_gpu;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error_name(error);
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error_name(error) != nullptr ? "refused by the virtual GPU" : nullptr;
  if (error == CUDA_ERROR_ASSERT) *text = "device-side assert triggered";
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  return serve(__func__, Needs::kNothing, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    KFUSE_DRIVER_REQUIRE(!driver.contexts.empty(), CUDA_ERROR_NO_DEVICE);
    driver.is_initialized = true;
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return serve(__func__, Needs::kNothing,
               [&](Driver& driver) { return answer(version, driver.machine.driver_version); });
}

// NVIDIA's own libraries ask for the driver's private interface, which has no stand-in.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDeviceGetCount(int* count) {
  return serve(__func__, Needs::kInit,
               [&](Driver& driver) { return answer(count, std::ssize(driver.contexts)); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(context_of(driver, ordinal) != nullptr, CUDA_ERROR_INVALID_DEVICE);
    return answer(device, ordinal);
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(context_of(driver, device) != nullptr, CUDA_ERROR_INVALID_DEVICE);
    KFUSE_DRIVER_REQUIRE(name != nullptr && length > 0, CUDA_ERROR_INVALID_VALUE);
    *fmt::format_to_n(name, length - 1, "virtual GPU").out = '\0';
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    CUcontext context = context_of(driver, device);
    KFUSE_DRIVER_REQUIRE(context != nullptr, CUDA_ERROR_INVALID_DEVICE);
    const std::optional<int> found = attribute_of(context->arch, attribute);
    KFUSE_DRIVER_REQUIRE(found, CUDA_ERROR_INVALID_VALUE);
    return answer(value, *found);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(context_of(driver, device) != nullptr, CUDA_ERROR_INVALID_DEVICE);
    context_of(driver, device)->is_retained = true;
    return answer(context, context_of(driver, device));
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  return serve(__func__, Needs::kInit, [&](Driver& driver) {
    KFUSE_DRIVER_REQUIRE(context_of(driver, device) != nullptr, CUDA_ERROR_INVALID_DEVICE);
    KFUSE_DRIVER_TRY(answer(flags, 0));
    return answer(is_active, int{context_of(driver, device)->is_retained});
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
