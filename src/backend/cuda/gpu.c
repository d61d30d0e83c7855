/* Opening and closing. The backend shares the card's primary context with any other user of CUDA in the
 * process, and leaves the calling thread's current context as it found it. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/gpu.h"
#include "base/os.h"

#define WIDE_TOWER 1024

static void list(fv_listing *listing) {
    fv_list_cuda(listing);
    fv_cuda_api cu;
    fovea_error lacking;
    if (!listing->count || fv_cuda_api_open(&cu, &lacking) == FOVEA_OK)
        return;
    for (fv_entry *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        if (!entry->lacks[0])
            snprintf(entry->lacks, sizeof entry->lacks, "%.80s", lacking.message);
}

static fovea_status open_context(fv_cuda_gpu *gpu, const fovea_settings *settings, fv_target *target,
                                 fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    const char *doing = "opening the device";
    FV_TRY(fv_cuda_api_open(&gpu->cu, error));
    CU_TRY(cu, cuInit(0), doing, error);
    CU_TRY(cu, cuDeviceGet(&gpu->device, target->index), doing, error);
    int major, minor;
    CU_TRY(cu, cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->device), doing,
           error);
    CU_TRY(cu, cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->device), doing,
           error);
    CU_TRY(cu,
           cuDeviceGetAttribute(&gpu->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device),
           doing, error);
    int version;
    CU_TRY(cu, cuDriverGetVersion(&version), doing, error);
    snprintf(gpu->base.driver, sizeof gpu->base.driver, "CUDA %d, sm_%d%d, %d multiprocessors", version,
             major, minor, gpu->multiprocessors);
    gpu->tier = fv_cuda_best_tier(10 * major + minor);
    if (settings->cuda_tier)
        gpu->tier = FV_MIN(gpu->tier, settings->cuda_tier);
    gpu->tier = FV_MAX(gpu->tier - target->tiers_skipped, FV_CUDA_TURING);
    target->has_lower_tier = gpu->tier > FV_CUDA_TURING;
    CUcontext context;
    CU_TRY(cu, cuDevicePrimaryCtxRetain(&context, gpu->device), doing, error);
    gpu->context = context;
    return FOVEA_OK;
}

static fovea_status make_streams(fv_cuda_gpu *gpu, fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    const char *doing = "making a stream";
    CU_TRY(cu, cuStreamCreate(&gpu->compute, CU_STREAM_NON_BLOCKING), doing, error);
    CU_TRY(cu, cuStreamCreate(&gpu->transfer, CU_STREAM_NON_BLOCKING), doing, error);
    for (size_t i = 0; i < FV_COUNT(gpu->staged); i++)
        CU_TRY(cu, cuEventCreate(&gpu->staged[i], CU_EVENT_DISABLE_TIMING), doing, error);
    return fv_cuda_check(cu, cu->cuEventCreate(&gpu->ended, CU_EVENT_DEFAULT), doing, error);
}

/* A narrow tower is quick even so. */
static void warn_of_plain_attention(const fv_cuda_gpu *gpu, const fovea_settings *settings) {
    const fv_plan *plan = gpu->base.plan;
    for (int i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kind == FV_STEP_ATTENTION && gpu->steps[i].style == FV_CUDA_PLAIN &&
            plan->buffers[plan->steps[i].output].width >= WIDE_TOWER) {
            fv_log(settings, FOVEA_LOG_WARNING,
                   "CUDA's attention is slow at this head size or precision; --backend vulkan may be faster");
            return;
        }
}

static fovea_status load(fv_cuda_gpu *gpu, const fovea_settings *settings, fv_target *target,
                         fovea_error *error) {
    const double start = fv_milliseconds();
    for (int step = 0; gpu->profile && step < gpu->base.plan->step_count; step++)
        CU_TRY(&gpu->cu, cuEventCreate(&gpu->steps[step].started, CU_EVENT_DEFAULT), "making its clock",
               error);
    FV_TRY(fv_cuda_find_kernels(gpu, error));
    warn_of_plain_attention(gpu, settings);
    const double found = fv_milliseconds();
    FV_TRY(fv_cuda_allocate(gpu, settings, target, error));
    const double allocated = fv_milliseconds();
    FV_TRY(fv_cuda_load_weights(gpu, error));
    fv_log(settings, FOVEA_LOG_DEBUG, "kernels %.0f ms, memory %.0f ms, weights %.0f ms", found - start,
           allocated - found, fv_milliseconds() - allocated);
    return FOVEA_OK;
}

static fovea_status enter(const fv_cuda_gpu *gpu, fovea_error *error) {
    return fv_cuda_check(&gpu->cu, gpu->cu.cuCtxPushCurrent(gpu->context), "entering its context", error);
}

static fovea_status leave(const fv_cuda_gpu *gpu, fovea_status status) {
    gpu->cu.cuCtxPopCurrent(&(CUcontext){NULL});
    return status;
}

static fovea_status open_gpu(fv_gpu *base, const fovea_settings *settings, fv_target *target,
                             fovea_error *error) {
    static const char *const names[] = {[FV_CUDA_TURING] = "CUDA tier 1, mma.sync",
                                        [FV_CUDA_AMPERE] = "CUDA tier 2, mma.sync and cp.async",
                                        [FV_CUDA_HOPPER] = "CUDA tier 3, wgmma and TMA"};
    const double start = fv_milliseconds();
    fv_cuda_gpu *gpu = (fv_cuda_gpu *)base;
    FV_TRY(open_context(gpu, settings, target, error));
    static const int variants[] = {[FV_CUDA_TURING] = 2,
                                   [FV_CUDA_AMPERE] = FV_CUDA_MMA_TILE_COUNT,
                                   [FV_CUDA_HOPPER] = FV_CUDA_UNFUSED_TILE_COUNT};
    fv_cuda_read_tuning(gpu);
    const bool exact = settings->precision == FOVEA_PRECISION_F32;
    base->variant_count = exact ? 0 : variants[gpu->tier];
    base->kernels = exact                    ? "CUDA, float32"
                    : gpu->tuning.short_runs ? "CUDA tier 2, packed float16 sums"
                                             : names[gpu->tier];
    FV_TRY(enter(gpu, error));
    fovea_status status = make_streams(gpu, error);
    if (status == FOVEA_OK)
        status = fv_cuda_check(&gpu->cu, gpu->cu.cuModuleLoadData(&gpu->module, fv_cuda_image(gpu->tier)),
                               "loading the kernels", error);
    fv_log(settings, FOVEA_LOG_DEBUG, "device %.0f ms", fv_milliseconds() - start);
    return leave(gpu, status);
}

static fovea_status load_plan(fv_gpu *base, const fovea_settings *settings, fv_target *target,
                              fovea_error *error) {
    fv_cuda_gpu *gpu = (fv_cuda_gpu *)base;
    gpu->profile = settings->profile;
    gpu->steps = calloc(base->plan->step_count, sizeof *gpu->steps);
    gpu->groups = calloc(base->plan->step_count, sizeof *gpu->groups); /* they are not formed for good yet */
    if (!gpu->steps || !gpu->groups)
        return FV_NO_MEMORY(error, "the CUDA backend");
    FV_TRY(enter(gpu, error));
    return leave(gpu, load(gpu, settings, target, error));
}

static fovea_status run(fv_gpu *base, const fv_job *job, const uint8_t *canvas, double *step_milliseconds,
                        fovea_error *error) {
    fv_cuda_gpu *gpu = (fv_cuda_gpu *)base;
    FV_TRY(enter(gpu, error));
    return leave(gpu, fv_cuda_run(gpu, job, canvas, step_milliseconds, error));
}

static void destroy_event(const fv_cuda_api *cu, CUevent event) {
    if (event)
        cu->cuEventDestroy(event);
}

static void destroy_stream(const fv_cuda_api *cu, CUstream stream) {
    if (stream)
        cu->cuStreamDestroy(stream);
}

static void unload_plan(fv_gpu *base) {
    fv_cuda_gpu *gpu = (fv_cuda_gpu *)base;
    const fv_cuda_api *cu = &gpu->cu;
    if (gpu->steps && enter(gpu, NULL) == FOVEA_OK) {
        cu->cuStreamSynchronize(gpu->compute);
        cu->cuStreamSynchronize(gpu->transfer);
        fv_cuda_drop_graph(gpu);
        for (int step = 0; step < base->plan->step_count; step++)
            destroy_event(cu, gpu->steps[step].started);
        for (int group = 0; gpu->groups && group < base->layout.group_count; group++) {
            destroy_event(cu, gpu->groups[group].sent);
            destroy_event(cu, gpu->groups[group].used);
        }
        if (gpu->memory)
            cu->cuMemFree(gpu->memory);
        if (gpu->pinned)
            cu->cuMemFreeHost(gpu->pinned);
        leave(gpu, FOVEA_OK);
    }
    free(gpu->steps);
    free(gpu->groups);
    gpu->steps = NULL;
    gpu->groups = NULL;
    gpu->memory = 0;
    gpu->pinned = NULL;
    gpu->inputs = (fv_gpu_inputs){0};
    gpu->graph = (fv_cuda_graph){0};
    gpu->attention = NULL;
    gpu->fused_norms = 0;
}

static void close_gpu(fv_gpu *base) {
    fv_cuda_gpu *gpu = (fv_cuda_gpu *)base;
    const fv_cuda_api *cu = &gpu->cu;
    if (gpu->context && enter(gpu, NULL) == FOVEA_OK) {
        destroy_stream(cu, gpu->compute);
        destroy_stream(cu, gpu->transfer);
        for (size_t i = 0; i < FV_COUNT(gpu->staged); i++)
            destroy_event(cu, gpu->staged[i]);
        destroy_event(cu, gpu->ended);
        if (gpu->module)
            cu->cuModuleUnload(gpu->module);
        leave(gpu, FOVEA_OK);
    }
    if (gpu->context)
        cu->cuDevicePrimaryCtxRelease(gpu->device);
}

const fv_gpu_backend fv_cuda_backend = {.list = list,
                                        .state_bytes = sizeof(fv_cuda_gpu),
                                        .open = open_gpu,
                                        .load = load_plan,
                                        .run = run,
                                        .unload = unload_plan,
                                        .close = close_gpu};
