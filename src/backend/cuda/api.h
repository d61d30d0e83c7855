/* CUDA's driver functions, looked up at run time so that the library starts where there is no driver. */
#ifndef FV_CUDA_API_H
#define FV_CUDA_API_H

#include <cuda.h>

#include "base/error.h"

/* cuda.h turns some of these names into their versions' names, here and wherever they are used. */
// clang-format off
#define FV_CUDA_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGet) \
    X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) \
    X(cuCtxPopCurrent) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) \
    X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemsetD8Async) \
    X(cuMemcpyHtoDAsync)  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
    X(cuStreamWaitEvent) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) \
    X(cuEventElapsedTime) X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) \
    X(cuGraphAddDependencies) X(cuGraphInstantiateWithFlags) X(cuGraphExecDestroy) X(cuGraphLaunch)
// clang-format on

/* Whether every driver that this build accepts can start a graph's kernel before the one before it ends. */
#define FV_CUDA_GRAPHS_OVERLAP (CUDA_VERSION >= 13000)

typedef struct fv_cuda_api {
#define FV_DECLARE_CUDA(name) __typeof__(name) *(name);
    FV_CUDA_FUNCTIONS(FV_DECLARE_CUDA)
#undef FV_DECLARE_CUDA
} fv_cuda_api;

/* FOVEA_ERROR_DEVICE without a driver that is as new as the toolkit that built this. */
fovea_status fv_cuda_api_open(fv_cuda_api *cu, fovea_error *error);

/* Running out of memory is FOVEA_ERROR_DEVICE, as a device without room; the rest FOVEA_ERROR_COMPUTE. */
fovea_status fv_cuda_check(const fv_cuda_api *cu, CUresult result, const char *doing, fovea_error *error);

fovea_status fv_cuda_pin(const fv_cuda_api *cu, size_t bytes, void **memory, fovea_error *error);

#define CU_TRY(cu, call, doing, error) FV_TRY(fv_cuda_check(cu, (cu)->call, doing, error))

#endif
