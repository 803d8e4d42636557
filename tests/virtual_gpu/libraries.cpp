// cuBLAS and cuDNN as PyTorch calls them. They compute nothing, and so serve only a null machine.
// A function leaves out the parameters that follow the last one that it reads.

#include "tests/virtual_gpu/model.h"

namespace kfuse::virtual_gpu {
namespace {

// cuBLAS's CUBLAS_STATUS_NOT_SUPPORTED. To cuDNN it is an unknown error.
constexpr int kRefused = 15;

// Of cudnnBackendAttributeType_t and cudnnBackendAttributeName_t, in cudnn_graph.h.
enum CudnnType { kInt64 = 3, kNumericalNote = 11, kBehaviorNote = 19, kInt32 = 23, kChar = 24 };
enum CudnnAttribute { kKnobChoices = 302, kEngineCount = 802, kKnobInfo = 1302 };

// Handles and descriptors hold nothing.
char the_descriptor;

}  // namespace
}  // namespace kfuse::virtual_gpu

using namespace kfuse::virtual_gpu;

#define KFUSE_ENTRY extern "C" [[gnu::visibility("default")]] int
#define KFUSE_SUCCEEDS(name) \
  KFUSE_ENTRY name() { return 0; }
#define KFUSE_LAUNCHES(name) \
  KFUSE_ENTRY name() { return launches_nothing() ? 0 : kRefused; }
#define KFUSE_CREATES(name) \
  KFUSE_ENTRY name(void** result) { return answer(result, &the_descriptor); }
#define KFUSE_IN_EACH_PRECISION(name) \
  KFUSE_LAUNCHES(cublasS##name)       \
  KFUSE_LAUNCHES(cublasD##name)       \
  KFUSE_LAUNCHES(cublasC##name)       \
  KFUSE_LAUNCHES(cublasZ##name)
#define KFUSE_DESCRIPTOR(kind)                 \
  KFUSE_CREATES(cudnnCreate##kind##Descriptor) \
  KFUSE_SUCCEEDS(cudnnDestroy##kind##Descriptor)

// NOLINTBEGIN(readability-identifier-naming): NVIDIA names these.

KFUSE_IN_EACH_PRECISION(gelsBatched)
KFUSE_IN_EACH_PRECISION(gemmStridedBatched)
KFUSE_IN_EACH_PRECISION(gemm_v2)
KFUSE_IN_EACH_PRECISION(gemv_v2)
KFUSE_IN_EACH_PRECISION(geqrfBatched)
KFUSE_IN_EACH_PRECISION(getrfBatched)
KFUSE_IN_EACH_PRECISION(getrsBatched)
KFUSE_IN_EACH_PRECISION(trsmBatched)
KFUSE_IN_EACH_PRECISION(trsm_v2)
KFUSE_LAUNCHES(cublasCdotc_v2)
KFUSE_LAUNCHES(cublasCdotu_v2)
KFUSE_LAUNCHES(cublasDdot_v2)
KFUSE_LAUNCHES(cublasDotEx)
KFUSE_LAUNCHES(cublasGemmEx)
KFUSE_LAUNCHES(cublasGemmStridedBatchedEx)
KFUSE_LAUNCHES(cublasSdot_v2)
KFUSE_LAUNCHES(cublasSgemmEx)
KFUSE_LAUNCHES(cublasZdotc_v2)
KFUSE_LAUNCHES(cublasZdotu_v2)
KFUSE_SUCCEEDS(cublasDestroy_v2)
KFUSE_SUCCEEDS(cublasGetMathMode)
KFUSE_SUCCEEDS(cublasGetPointerMode_v2)
KFUSE_SUCCEEDS(cublasSetPointerMode_v2)

KFUSE_LAUNCHES(cublasLtMatmul)
KFUSE_CREATES(cublasLtMatmulDescCreate)
KFUSE_SUCCEEDS(cublasLtMatmulDescDestroy)
KFUSE_SUCCEEDS(cublasLtMatmulDescSetAttribute)
KFUSE_CREATES(cublasLtMatmulPreferenceCreate)
KFUSE_SUCCEEDS(cublasLtMatmulPreferenceDestroy)
KFUSE_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
KFUSE_CREATES(cublasLtMatrixLayoutCreate)
KFUSE_SUCCEEDS(cublasLtMatrixLayoutDestroy)
KFUSE_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)

KFUSE_ENTRY cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int,
                                           void*, int* count) {
  return answer(count, 1);
}

KFUSE_CREATES(cudnnCreate)
KFUSE_SUCCEEDS(cudnnGetStream)
KFUSE_SUCCEEDS(cudnnSetStream)
KFUSE_DESCRIPTOR(Activation)
KFUSE_DESCRIPTOR(SpatialTransformer)
KFUSE_DESCRIPTOR(Tensor)
KFUSE_SUCCEEDS(cudnnSetActivationDescriptor)
KFUSE_SUCCEEDS(cudnnSetSpatialTransformerNdDescriptor)
KFUSE_SUCCEEDS(cudnnSetTensorNdDescriptor)
KFUSE_LAUNCHES(cudnnBatchNormalizationBackwardEx)
KFUSE_LAUNCHES(cudnnBatchNormalizationForwardInference)
KFUSE_LAUNCHES(cudnnBatchNormalizationForwardTrainingEx)
KFUSE_LAUNCHES(cudnnSpatialTfGridGeneratorBackward)
KFUSE_LAUNCHES(cudnnSpatialTfGridGeneratorForward)
KFUSE_LAUNCHES(cudnnSpatialTfSamplerBackward)
KFUSE_LAUNCHES(cudnnSpatialTfSamplerForward)

KFUSE_ENTRY cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*,
                                                                     void*, void*, void*,
                                                                     size_t* bytes) {
  return answer(bytes, 0);
}

KFUSE_ENTRY cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*,
                                                                 size_t* bytes) {
  return answer(bytes, 0);
}

KFUSE_ENTRY cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*,
                                                              void*, void*, void*, void*,
                                                              size_t* bytes) {
  return answer(bytes, 0);
}

KFUSE_LAUNCHES(cudnnBackendExecute)
KFUSE_SUCCEEDS(cudnnBackendDestroyDescriptor)
KFUSE_SUCCEEDS(cudnnBackendFinalize)
KFUSE_SUCCEEDS(cudnnBackendSetAttribute)

KFUSE_ENTRY cudnnBackendCreateDescriptor(int, void** result) {
  return answer(result, &the_descriptor);
}

// There is one engine, with no notes, knobs or workspace.
KFUSE_ENTRY cudnnBackendGetAttribute(void*, int name, int type, int64_t most, int64_t* count,
                                     void* result) {
  const bool is_empty = type == kNumericalNote || type == kBehaviorNote || type == kChar ||
                        name == kKnobInfo || name == kKnobChoices;
  if (count != nullptr) *count = is_empty ? 0 : 1;
  if (result == nullptr || most == 0) return 0;
  if (type == kInt64) *static_cast<int64_t*>(result) = name == kEngineCount ? 1 : 0;
  if (type == kInt32) *static_cast<int32_t*>(result) = 0;
  return 0;
}

// NOLINTEND(readability-identifier-naming)
