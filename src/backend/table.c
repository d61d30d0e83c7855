#include "backend/gpu/runner.h"

extern const fv_gpu_backend fv_vulkan_backend, fv_cuda_backend;

const fv_gpu_backend *fv_find_gpu_backend(fovea_backend api) {
    static const fv_gpu_backend *const built[FOVEA_BACKEND_CUDA + 1] = {
        [FOVEA_BACKEND_CPU] = NULL,
#ifdef FOVEA_HAS_VULKAN
        [FOVEA_BACKEND_VULKAN] = &fv_vulkan_backend,
#endif
#ifdef FOVEA_HAS_CUDA
        [FOVEA_BACKEND_CUDA] = &fv_cuda_backend,
#endif
    };
    return built[api];
}

const char *fovea_backends(void) {
    return "cpu"
#ifdef FOVEA_HAS_VULKAN
           " vulkan"
#endif
#ifdef FOVEA_HAS_CUDA
           " cuda"
#endif
        ;
}
