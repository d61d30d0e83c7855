/* From a step of the plan to the names of its kernels in kernels/kernels.cu. */
#include <stdio.h>

#include "backend/cuda/gpu.h"
#include "backend/gpu/packer.h"

#define MOST_NORM_WARPS (FV_CUDA_ROW_THREADS / 32)

_Static_assert(FV_CUDA_LARGEST_HEAD == FV_MAX_HEAD_SIZE, "the probe must hold any head");

static const char doing[] = "loading the kernels";

typedef struct kernel_name {
    char text[64];
} kernel_name;

static int padded(int head_size) {
    return fv_gpu_chunks(head_size) * FV_CUDA_CORE;
}

bool fv_cuda_takes_head(int head_size) {
    const int size = padded(head_size);
    return (size >= 64 && size <= FV_CUDA_NARROW_HEAD) || size == 96 || size == 128;
}

size_t fv_cuda_mma_threads(const fv_cuda_gpu *gpu, const fv_step *step, int kernel) {
    if (step->kind == FV_STEP_ATTENTION && kernel == 0)
        return FV_CUDA_WINDOW_THREADS;
    return gpu->tier == FV_CUDA_TURING ? FV_CUDA_TURING_THREADS : FV_CUDA_AMPERE_THREADS;
}

static const char *value_name(const fv_cuda_gpu *gpu) {
    return gpu->base.layout.value_bytes == sizeof(float) ? "float" : "half";
}

static bool adds_in_float16(const fv_cuda_gpu *gpu, const fv_step *step) {
    return gpu->tuning.short_runs && !fv_gpu_needs_float32_sums(gpu->base.plan, step);
}

static fv_cuda_style style_of(const fv_cuda_gpu *gpu, const fv_step *step) {
    const fv_buffer *output = &gpu->base.plan->buffers[step->output];
    bool fits = false;
    if (step->kind == FV_STEP_LINEAR)
        fits = output->kind != FV_BUFFER_FLOAT ||
               (output->width | step->linear.weights.rows | step->linear.first_column) % 4 == 0;
    else if (step->kind == FV_STEP_ATTENTION)
        fits = fv_cuda_takes_head(gpu->base.plan->buffers[step->input].head_size);
    if (!fits || gpu->base.layout.value_bytes == sizeof(float))
        return FV_CUDA_PLAIN;
    const bool windowed = gpu->base.plan->buffers[step->input].windowed;
    return gpu->tier == FV_CUDA_HOPPER && !windowed ? FV_CUDA_WGMMA : FV_CUDA_MMA;
}

static const char *epilogue_of(const fv_step *step, const fv_buffer *output, fv_cuda_style style) {
    if (step->linear.gated)
        return style == FV_CUDA_WGMMA && !fv_linear_clamps(&step->linear) ? "gated" : "clamped";
    const fv_activation curve = step->linear.activation;
    const bool is_cubic =
        curve == FV_ACTIVATION_GELU_TANH || curve == FV_ACTIVATION_GELU_QUICK || curve == FV_ACTIVATION_SILU;
    if (output->kind == FV_BUFFER_OPERAND)
        return style == FV_CUDA_WGMMA && is_cubic ? "cubic" : "operand";
    return output->kind == FV_BUFFER_HEADS ? "heads" : "floats";
}

static bool has_small_head(const fv_cuda_gpu *gpu, const fv_step *step) {
    return gpu->base.plan->buffers[step->input].head_size <= FV_CUDA_PLAIN_SMALL_HEAD;
}

#define NAME(...) (snprintf(name.text, sizeof name.text, __VA_ARGS__), name)

static bool is_kept_in_registers(const fv_cuda_gpu *gpu, const fv_norm_step *norm) {
    return gpu->base.layout.value_bytes != sizeof(float) && norm->activation == FV_ACTIVATION_NONE &&
           norm->span % FV_CUDA_CORE == 0 && norm->span <= MOST_NORM_WARPS * FV_CUDA_NORM_WARP_COLUMNS;
}

static kernel_name norm_name(const fv_cuda_gpu *gpu, const fv_step *step) {
    const fv_norm_step *norm = &step->norm;
    kernel_name name;
    if (!is_kept_in_registers(gpu, norm))
        return NAME("norm_any_%s", value_name(gpu));
    if (gpu->steps[step - gpu->base.plan->steps].norms_twice)
        return NAME("norm_twice");
    const bool to_operand = gpu->base.plan->buffers[step->output].kind == FV_BUFFER_OPERAND;
    return NAME("norm_%s", to_operand && fv_norm_is_plain(norm) ? "quick" : "rich");
}

static kernel_name heads_name(const fv_cuda_gpu *gpu, const fv_step *step) {
    const int size = gpu->base.plan->buffers[step->output].head_size;
    kernel_name name;
    if (gpu->base.layout.value_bytes == sizeof(float) || size % FV_CUDA_CORE != 0 ||
        size > FV_CUDA_LARGEST_KEPT_HEAD)
        return NAME("heads_any_%s", value_name(gpu));
    return NAME("heads_quick");
}

static kernel_name product_name(const fv_cuda_gpu *gpu, const fv_step *step, fv_cuda_style style,
                                int kernel) {
    const char *epilogue = epilogue_of(step, &gpu->base.plan->buffers[step->output], style);
    const fv_cuda_tile *tile = &fv_cuda_tiles[kernel];
    kernel_name name;
    if (style == FV_CUDA_PLAIN)
        return NAME("linear_plain_%s_%s", epilogue, value_name(gpu));
    if (style == FV_CUDA_MMA)
        return NAME("linear_%s_%s_%d_%d", epilogue, adds_in_float16(gpu, step) ? "half" : "float",
                    fv_cuda_mma_tiles[kernel].rows, fv_cuda_mma_tiles[kernel].columns);
    if (tile->granule)
        return NAME("linear_norm%d_%d_%d_%d", tile->granule, tile->groups, tile->blocks, tile->columns);
    return NAME("linear_%s_%d_%d_%d", epilogue, tile->groups, tile->blocks, tile->columns);
}

static kernel_name name_of(const fv_cuda_gpu *gpu, const fv_step *step, fv_cuda_style style, int kernel) {
    kernel_name name;
    switch (step->kind) {
    case FV_STEP_PATCHES: return NAME("patches_%s", value_name(gpu));
    case FV_STEP_GATHER: return NAME("gather");
    case FV_STEP_POOL: return NAME("pool");
    case FV_STEP_MAP: return NAME("map");
    case FV_STEP_PROBE: return NAME("probe");
    case FV_STEP_HEADS: return heads_name(gpu, step);
    case FV_STEP_NORM: return norm_name(gpu, step);
    case FV_STEP_LINEAR: return product_name(gpu, step, style, kernel);
    case FV_STEP_ATTENTION:
        if (style == FV_CUDA_PLAIN)
            return NAME("attention_%s_%s", has_small_head(gpu, step) ? "small" : "large", value_name(gpu));
        return NAME("attention_%s%d_%d", style == FV_CUDA_MMA ? "mma_" : "",
                    padded(gpu->base.plan->buffers[step->input].head_size), kernel + 1);
    }
    return NAME("unknown");
}

static int count_kernels(const fv_cuda_gpu *gpu, const fv_step *step, fv_cuda_style style) {
    if (style == FV_CUDA_PLAIN)
        return 1;
    const fv_buffer *input = &gpu->base.plan->buffers[step->input];
    if (step->kind == FV_STEP_ATTENTION)
        return input->windowed ? 1 : fv_cuda_most_groups(gpu, input->head_size);
    if (style == FV_CUDA_WGMMA)
        return FV_CUDA_TILE_COUNT;
    return gpu->tier == FV_CUDA_TURING || adds_in_float16(gpu, step) ? 1 : FV_CUDA_MMA_TILE_COUNT;
}

static int attention_rows(const fv_cuda_gpu *gpu, const fv_step *step, fv_cuda_style style) {
    if (style != FV_CUDA_PLAIN)
        return FV_CUDA_GROUP_ROWS;
    return has_small_head(gpu, step) ? FV_CUDA_PLAIN_TILE : FV_CUDA_THREADS / FV_CUDA_PLAIN_LARGE_LANES;
}

static void fuse_norm(fv_cuda_gpu *gpu, int index) {
    fv_cuda_step *own = &gpu->steps[index];
    const fv_plan *plan = gpu->base.plan;
    own->norms_twice = fv_plan_norms_twice(plan, index) &&
                       is_kept_in_registers(gpu, &plan->steps[index].norm) &&
                       is_kept_in_registers(gpu, &plan->steps[index + 1].norm);
    if (own->norms_twice)
        own[1].style = FV_CUDA_FUSED;
    if (own->style != FV_CUDA_WGMMA || !fv_plan_norm_follows(plan, index) ||
        gpu->fused_norms == FV_CUDA_MOST_FUSED_NORMS ||
        gpu->multiprocessors < FV_CUDA_WIDEST_FUSED_NORM / FV_GPU_MOMENT_COLUMNS)
        return;
    own->granule = fv_cuda_granule(plan->buffers[plan->steps[index].output].width);
    if (!own->granule)
        return;
    own->norm_tag = ++gpu->fused_norms;
    own[1].style = FV_CUDA_FUSED;
}

/* Asking for a kernel also loads it, so no picture waits for that. */
static fovea_status find_kernel(fv_cuda_gpu *gpu, const fv_step *step, fv_cuda_step *own, int kernel,
                                fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    CUfunction *found = &own->kernels[kernel];
    CU_TRY(cu, cuModuleGetFunction(found, gpu->module, name_of(gpu, step, own->style, kernel).text), doing,
           error);
    if (own->style == FV_CUDA_MMA && step->kind == FV_STEP_ATTENTION)
        CU_TRY(cu,
               cuOccupancyMaxActiveBlocksPerMultiprocessor(&own->resident[kernel], *found,
                                                           (int)fv_cuda_mma_threads(gpu, step, kernel), 0),
               doing, error);
    if (gpu->tier == FV_CUDA_HOPPER && (own->style == FV_CUDA_WGMMA || step->kind == FV_STEP_NORM))
        CU_TRY(cu,
               cuFuncSetAttribute(*found, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  FV_CUDA_HOPPER_SHARED_BYTES / (step->kind == FV_STEP_NORM ? 2 : 1)),
               doing, error);
    return FOVEA_OK;
}

fovea_status fv_cuda_find_kernels(fv_cuda_gpu *gpu, fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    CU_TRY(cu, cuModuleGetFunction(&gpu->deliver, gpu->module, "deliver"), doing, error);
    gpu->inputs.tile_rows[0] = FV_CUDA_PLAIN_TILE; /* in case all attention is in windows */
    for (int i = 0; i < gpu->base.plan->step_count; i++) {
        const fv_step *step = &gpu->base.plan->steps[i];
        fv_cuda_step *own = &gpu->steps[i];
        if (own->style == FV_CUDA_FUSED)
            continue;
        own->style = style_of(gpu, step);
        fuse_norm(gpu, i);
        own->kernel_count = count_kernels(gpu, step, own->style);
        const bool is_tiled = step->kind == FV_STEP_LINEAR && own->style == FV_CUDA_WGMMA;
        const fv_cuda_product product = {.granule = own->granule,
                                         .clamps = is_tiled && fv_linear_clamps(&step->linear)};
        for (int kernel = 0; kernel < own->kernel_count; kernel++)
            if (!is_tiled || fv_cuda_tile_suits(&fv_cuda_tiles[kernel], product))
                FV_TRY(find_kernel(gpu, step, own, kernel, error));
        if (step->kind != FV_STEP_ATTENTION)
            continue;
        const bool windowed = gpu->base.plan->buffers[step->input].windowed;
        gpu->inputs.tile_rows[windowed] = attention_rows(gpu, step, own->style);
        if (own->style != FV_CUDA_PLAIN && !windowed)
            gpu->attention = step;
    }
    return FOVEA_OK;
}
