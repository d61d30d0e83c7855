/* A step's arguments and blocks for one job. Nothing here is compiled, so a new picture size costs
 * nothing. */
#include "backend/cuda/gpu.h"

#define WARP_THREADS 32
/* Drivers reset a card that drives a screen when one kernel runs for 2 s. These should take even a small
 * card well under that. */
#define MOST_MMA_FLOP 2e12
#define MOST_PLAIN_FLOP 1e11

typedef struct launch {
    CUresult planned;
    CUfunction kernel;
    size_t x, y, threads, shared_bytes;
    union {
        fv_cuda_buffers on;
        fv_cuda_patches patches;
        fv_cuda_gather gather;
        fv_cuda_pool pool;
        fv_cuda_map map;
        fv_cuda_heads heads;
        fv_cuda_two_norms norms; /* most take only the first */
        fv_cuda_linear linear;
        fv_cuda_attention attention;
        fv_cuda_delivery delivery;
    };
} launch;

static CUdeviceptr weights_of(const fv_cuda_gpu *gpu, int index) {
    const fv_gpu_step_layout *own = &gpu->base.layout.steps[index];
    return gpu->groups[own->group].weights + own->weights.offset;
}

/* Every activation is x * sigmoid(x * p(x^2)), and sigmoid(2u) is (1 + tanh u) / 2. For erf's GELU, p is a
 * fit that errs by at most 2.6e-5. */
static fv_cuda_activation activation_of(fv_activation activation, float scale) {
    static const double logits[][4] = {
        [FV_ACTIVATION_NONE] = {0, 0, 0, 100},
        [FV_ACTIVATION_GELU_ERF] = {1.5950157680539225, 0.07401129236617109, -0.0007030336180859884},
        [FV_ACTIVATION_GELU_TANH] = {1.5957691216057308, 1.5957691216057308 * 0.044715},
        [FV_ACTIVATION_GELU_QUICK] = {1.702},
        [FV_ACTIVATION_SILU] = {1},
    };
    fv_cuda_activation made = {.half_factor = scale / 2, .kind = activation};
    for (int i = 0; i < 4; i++)
        made.curve[i] = (float)(logits[activation][i] / 2);
    return made;
}

static fv_cuda_range range_of(fv_clamp clamp, float scale) {
    return (fv_cuda_range){fv_clamp_low(clamp) * scale, fv_clamp_high(clamp) * scale};
}

static uint32_t padded(int rows) {
    return (uint32_t)fv_round_up(rows, FV_CUDA_CORE);
}

/* Where a slice starts in a buffer. Only operands and floats are sliced. */
static CUdeviceptr address_of(const fv_cuda_gpu *gpu, const fv_job *job, fv_gpu_slice slice, int buffer) {
    const fv_gpu_layout *layout = &gpu->base.layout;
    const fv_buffer *shape = &gpu->base.plan->buffers[buffer];
    const size_t pitch =
        shape->kind == FV_BUFFER_FLOAT ? shape->width * sizeof(float) : FV_CUDA_SLAB * layout->value_bytes;
    return gpu->arena + layout->slots[buffer].offset +
           fv_gpu_view_of(layout, job, slice, buffer).first_row * pitch;
}

/* Each slice has moments of its own, since all bear the same tag. */
static void plan_fused_norm(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job, launch *l) {
    const int index = slice.step;
    const fv_step *norm = &gpu->base.plan->steps[index + 1];
    const size_t row_bytes = fv_ceil_div(l->linear.width, gpu->steps[index].granule) * sizeof(uint64_t);
    const fv_gpu_layout *layout = &gpu->base.layout;
    l->linear.normed_rows = padded(fv_gpu_view_of(layout, job, slice, norm->output).rows);
    l->linear.norm = (fv_cuda_fused_norm){
        .output = address_of(gpu, job, slice, norm->output),
        .constants = gpu->constants + layout->steps[index + 1].constants.offset,
        .moments = gpu->arena + layout->moments.offset + slice.first_row * row_bytes,
        .tag = (uint32_t)gpu->steps[index].norm_tag,
        .rms = norm->norm.rms,
        .epsilon = norm->norm.epsilon,
        .per_width = 1.0f / (float)l->linear.width,
    };
}

static void map_residual(const fv_cuda_gpu *gpu, const fv_cuda_tile *tile, launch *l) {
    const cuuint64_t size[] = {l->on.columns, l->on.rows}, pitch[] = {l->linear.width * sizeof(float)};
    const cuuint32_t box[] = {FV_CUDA_RESIDUAL_COLUMNS(tile->columns),
                              FV_CUDA_RESIDUAL_ROWS(fv_cuda_tile_rows(tile), tile->columns)};
    l->planned = gpu->cu.cuTensorMapEncodeTiled(
        (CUtensorMap *)l->linear.residual, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2,
        (void *)(uintptr_t)l->on.output, // NOLINT(performance-no-int-to-ptr)
        size, pitch, box, (cuuint32_t[]){1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
        CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static void cover_product(size_t tile_rows, size_t tile_columns, launch *l) {
    l->linear.column_tiles = (uint32_t)fv_ceil_div(l->on.columns, tile_columns);
    l->x = l->linear.tiles = (uint32_t)fv_ceil_div(l->on.rows, tile_rows) * l->linear.column_tiles;
}

static void plan_linear(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job, launch *l) {
    const int index = slice.step;
    const fv_step *step = &gpu->base.plan->steps[index];
    const fv_buffer *output = &gpu->base.plan->buffers[step->output];
    const fv_gpu_layout *layout = &gpu->base.layout;
    const fv_gpu_step_layout *own = &layout->steps[index];
    const uint32_t head_size = (uint32_t)layout->columns[step->output].run_chunks * FV_CUDA_CORE;
    l->on.output += step->linear.first_column * sizeof(float);
    l->on.columns = (uint32_t)own->columns;
    l->linear = (fv_cuda_linear){
        .on = l->on,
        .weights = weights_of(gpu, index),
        .rotary = gpu->job + layout->rotary.offset,
        .slabs = (uint32_t)own->depth / FV_CUDA_SLAB,
        .weight_rows = (uint32_t)own->weight_rows,
        .width = (uint32_t)output->width,
        .accumulate = step->linear.accumulate,
        .head_size = head_size,
        .per_head_size = UINT32_MAX / head_size + 1,
        .rope_columns = step->linear.rotary ? (uint32_t)own->columns / 3 * 2 : 0,
        .activation = activation_of(step->linear.activation, own->output_scale),
        .gate_clamp = range_of(step->linear.gate_clamp, 1),
        .value_clamp = range_of(step->linear.value_clamp, 1),
        .clamp = range_of(step->linear.clamp, own->output_scale),
        .input_rows = padded(fv_gpu_view_of(layout, job, slice, step->input).rows),
    };
    if (gpu->steps[index].style == FV_CUDA_PLAIN) {
        cover_product(FV_CUDA_PLAIN_TILE, FV_CUDA_PLAIN_TILE, l);
        return;
    }
    const fv_cuda_product product = {l->on.rows, l->on.columns, l->linear.slabs, gpu->steps[index].granule,
                                     fv_linear_clamps(&step->linear)};
    const int best = fv_cuda_choose_tile(gpu, index, product);
    l->kernel = gpu->steps[index].kernels[best];
    if (gpu->steps[index].style == FV_CUDA_MMA) {
        cover_product(fv_cuda_mma_tiles[best].rows, fv_cuda_mma_tiles[best].columns, l);
        l->threads = fv_cuda_mma_threads(gpu, step, best);
        return;
    }
    const fv_cuda_tile *tile = &fv_cuda_tiles[best];
    cover_product(fv_cuda_tile_rows(tile), tile->columns, l);
    l->x = fv_cuda_count_blocks(tile, product, gpu->multiprocessors);
    l->shared_bytes = FV_CUDA_HOPPER_SHARED_BYTES;
    l->threads = (tile->groups + (size_t)1) * FV_CUDA_GROUP_THREADS;
    if (product.granule)
        plan_fused_norm(gpu, slice, job, l);
    if (step->linear.accumulate)
        map_residual(gpu, tile, l);
}

static void plan_attention(const fv_cuda_gpu *gpu, int index, launch *l) {
    const fv_step *step = &gpu->base.plan->steps[index];
    const fv_gpu_layout *layout = &gpu->base.layout;
    const fv_buffer *input = &gpu->base.plan->buffers[step->input];
    l->attention = (fv_cuda_attention){
        .on = l->on,
        .tiles = gpu->job + layout->tiles[fv_scope_of(input)].offset,
        .zeros = gpu->constants + layout->constants_bytes - FV_GPU_SLACK,
        .tile_count = (uint32_t)gpu->inputs.tile_counts[fv_scope_of(input)],
        .heads = (uint32_t)(input->width / input->head_size / 3),
        .head_chunks = (uint32_t)layout->columns[step->input].run_chunks,
        .clamp = range_of(step->attention.clamp, layout->steps[index].output_scale),
    };
    l->x = l->attention.tile_count;
    l->y = l->attention.heads;
    if (gpu->steps[index].style == FV_CUDA_PLAIN)
        return;
    const int groups = gpu->inputs.tile_rows[input->windowed] / FV_CUDA_GROUP_ROWS;
    l->kernel = gpu->steps[index].kernels[groups - 1];
    if (gpu->steps[index].style == FV_CUDA_WGMMA) {
        l->threads = (groups + (size_t)1) * FV_CUDA_GROUP_THREADS;
        l->shared_bytes = FV_CUDA_HOPPER_SHARED_BYTES;
    } else {
        l->threads = fv_cuda_mma_threads(gpu, step, groups - 1);
    }
}

static void plan_heads(const fv_cuda_gpu *gpu, const fv_step *step, launch *l) {
    const fv_buffer *output = &gpu->base.plan->buffers[step->output];
    l->heads = (fv_cuda_heads){
        .on = l->on,
        .rotary = step->heads.rotary ? gpu->job + gpu->base.layout.rotary.offset : 0,
        .heads = (uint32_t)(output->width / output->head_size / 3),
        .head_size = (uint32_t)output->head_size,
        .epsilon = step->heads.epsilon,
    };
    for (int part = 0; part < 3; part++) {
        l->heads.normalised_parts |= (uint32_t)step->heads.parts[part].normalises << part;
        l->heads.clamps[part] = range_of(step->heads.parts[part].clamp, 1);
    }
    l->y = fv_ceil_div(3 * (size_t)l->heads.heads, FV_CUDA_THREADS / WARP_THREADS);
}

static fv_cuda_buffers buffers_of(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job) {
    const fv_step *step = &gpu->base.plan->steps[slice.step];
    const fv_buffer *output = &gpu->base.plan->buffers[step->output];
    const fv_gpu_layout *layout = &gpu->base.layout;
    return (fv_cuda_buffers){
        step->input == FV_NO_BUFFER ? gpu->job + layout->canvas.offset
                                    : address_of(gpu, job, slice, step->input),
        address_of(gpu, job, slice, step->output),
        gpu->constants + layout->steps[slice.step].constants.offset,
        (uint32_t)slice.rows,
        padded(slice.rows),
        (uint32_t)(output->kind == FV_BUFFER_FLOAT ? output->width
                                                   : layout->columns[step->output].chunks * FV_CUDA_CORE),
    };
}

static fv_cuda_norm norm_of(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job) {
    const fv_step *step = &gpu->base.plan->steps[slice.step];
    const fv_norm_step *norm = &step->norm;
    return (fv_cuda_norm){
        .on = buffers_of(gpu, slice, job),
        .span = (uint32_t)norm->span,
        .to_floats = gpu->base.plan->buffers[step->output].kind == FV_BUFFER_FLOAT,
        .rms = norm->rms,
        .epsilon = norm->epsilon,
        .affine_only = norm->affine_only,
        .adds = norm->combine == FV_COMBINE_ADD,
        .multiplies = norm->combine == FV_COMBINE_MULTIPLY,
        .output_scale = fv_norm_is_plain(norm) ? 1 : gpu->base.layout.steps[slice.step].output_scale,
        .input_clamp = range_of(norm->input_clamp, 1),
        .clamp = range_of(norm->clamp, 1),
        .activation = activation_of(norm->activation, 1),
    };
}

static void plan_norm(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job, launch *l) {
    const fv_step *step = &gpu->base.plan->steps[slice.step];
    const size_t span = (size_t)step->norm.span;
    const size_t warps =
        FV_MIN(fv_ceil_div(span, FV_CUDA_NORM_WARP_COLUMNS), FV_CUDA_ROW_THREADS / WARP_THREADS);
    l->norms.first = norm_of(gpu, slice, job);
    l->y = gpu->base.plan->buffers[step->output].width / span;
    l->threads = warps * WARP_THREADS;
    l->shared_bytes = 2 * FV_MIN(span, warps * FV_CUDA_NORM_WARP_COLUMNS) * sizeof(float);
    if (gpu->steps[slice.step].norms_twice) {
        l->norms.second = norm_of(gpu, (fv_gpu_slice){.step = slice.step + 1, .rows = slice.rows}, job);
        l->shared_bytes *= 2;
    }
    if (gpu->tier != FV_CUDA_HOPPER)
        return;
    /* Blocks that start early would crowd onto the few multiprocessors that the product before leaves idle.
     * Shared memory that they do not use keeps each multiprocessor to its share of them. */
    const size_t share = fv_ceil_div(l->x * l->y, gpu->multiprocessors);
    l->shared_bytes = FV_MAX(l->shared_bytes, FV_CUDA_HOPPER_SHARED_BYTES / (share + 1));
}

static launch plan_step(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job) {
    const int index = slice.step;
    const fv_step *step = &gpu->base.plan->steps[index];
    const fv_buffer *output = &gpu->base.plan->buffers[step->output];
    const fv_gpu_layout *layout = &gpu->base.layout;
    const uint32_t rows = (uint32_t)slice.rows;
    const fv_cuda_buffers on = buffers_of(gpu, slice, job);
    launch l = {.kernel = gpu->steps[index].kernels[0],
                .x = on.padded_rows / FV_CUDA_CORE,
                .y = 1,
                .threads = FV_CUDA_THREADS,
                .on = on};
    switch (step->kind) {
    case FV_STEP_PATCHES:
        l.threads = FV_CUDA_ROW_THREADS;
        l.patches = (fv_cuda_patches){on,
                                      gpu->job + layout->patches.offset,
                                      step->patches.difference ? on.input + fv_frame_bytes(job) : 0,
                                      (uint32_t)step->patches.size,
                                      (uint32_t)job->canvas_width,
                                      output->kind == FV_BUFFER_FLOAT};
        break;
    case FV_STEP_GATHER:
        l.threads = FV_CUDA_ROW_THREADS;
        l.gather = (fv_cuda_gather){on, gpu->job + layout->taps.offset, (uint32_t)step->gather.taps};
        break;
    case FV_STEP_NORM: plan_norm(gpu, slice, job, &l); break;
    case FV_STEP_HEADS: plan_heads(gpu, step, &l); break;
    case FV_STEP_POOL:
        l.pool = (fv_cuda_pool){on, (uint32_t)step->pool.count};
        l.x = rows;
        break;
    case FV_STEP_MAP:
        l.map = (fv_cuda_map){on, gpu->job + layout->map.offset, 0};
        l.x = rows;
        break;
    case FV_STEP_PROBE:
        l.map = (fv_cuda_map){on, gpu->job + layout->map.offset, (uint32_t)step->probe.head_size};
        l.x = rows;
        l.y = on.columns / l.map.head_size;
        l.threads = FV_CUDA_ROW_THREADS;
        break;
    case FV_STEP_LINEAR: plan_linear(gpu, slice, job, &l); break;
    case FV_STEP_ATTENTION: plan_attention(gpu, index, &l); break;
    }
    return l;
}

static fovea_status start(const fv_cuda_gpu *gpu, launch *l, bool eager, fovea_error *error) {
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {.gridDimX = (unsigned)l->x,
                                   .gridDimY = (unsigned)l->y,
                                   .gridDimZ = 1,
                                   .blockDimX = (unsigned)l->threads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = (unsigned)l->shared_bytes,
                                   .hStream = gpu->compute,
                                   .attrs = &overlap,
                                   .numAttrs = eager && gpu->tier == FV_CUDA_HOPPER};
    void *arguments[] = {&l->on};
    if (gpu->recording)
        return fv_cuda_add_node(gpu, &config, l->kernel, arguments, error);
    return fv_cuda_check(&gpu->cu, gpu->cu.cuLaunchKernelEx(&config, l->kernel, arguments, NULL),
                         "starting a kernel", error);
}

/* Attention alone grows with the square of the picture. Every kernel awaits the one before, so the last part
 * ends last. */
static fovea_status start_in_parts(const fv_cuda_gpu *gpu, int index, const fv_job *job, launch *l,
                                   bool eager, fovea_error *error) {
    const fv_plan *plan = gpu->base.plan;
    const fv_cuda_step *own = &gpu->steps[index];
    const double most = own->style == FV_CUDA_MMA ? MOST_MMA_FLOP : MOST_PLAIN_FLOP;
    const size_t part = fv_ceil_div(l->x, 1 + (size_t)(fv_step_flop(plan, &plan->steps[index], job) / most));
    size_t lone = 0;
    if (own->style == FV_CUDA_MMA && !plan->buffers[plan->steps[index].input].windowed) {
        const int resident = own->resident[gpu->inputs.tile_rows[0] / FV_CUDA_GROUP_ROWS - 1];
        lone = fv_cuda_lone_tiles(l->x, l->y, resident, gpu->multiprocessors);
    }
    for (size_t left = l->x; left; left -= l->x, l->attention.tiles += l->x * FV_GPU_QUAD_BYTES) {
        l->x = FV_MIN(part, left > lone ? left - lone : left);
        FV_TRY(start(gpu, l, eager, error));
    }
    return FOVEA_OK;
}

fovea_status fv_cuda_launch(const fv_cuda_gpu *gpu, fv_gpu_slice slice, const fv_job *job, bool eager,
                            fovea_error *error) {
    const bool attends = gpu->base.plan->steps[slice.step].kind == FV_STEP_ATTENTION;
    const bool is_persistent = gpu->steps[slice.step].style == FV_CUDA_WGMMA;
    launch l = plan_step(gpu, slice, job);
    FV_TRY(fv_cuda_check(&gpu->cu, l.planned, "describing a buffer", error));
    if (is_persistent) { /* its blocks stay, and walk the tiles themselves */
        l.x = FV_MIN(l.x * l.y, (size_t)gpu->multiprocessors);
        l.y = 1;
    }
    return attends && !is_persistent ? start_in_parts(gpu, slice.step, job, &l, eager, error)
                                     : start(gpu, &l, eager, error);
}

/* The card reaches pinned memory by the host's own addresses. */
fovea_status fv_cuda_deliver(const fv_cuda_gpu *gpu, const fv_job *job, fovea_error *error) {
    const fv_plan *plan = gpu->base.plan;
    const fv_buffer *result = &plan->buffers[plan->result];
    const fv_gpu_layout *layout = &gpu->base.layout;
    launch l = {
        .kernel = gpu->deliver, .x = (size_t)gpu->multiprocessors, .y = 1, .threads = FV_CUDA_THREADS};
    l.delivery = (fv_cuda_delivery){
        .from = gpu->arena + layout->slots[plan->result].offset,
        .to = (uintptr_t)gpu->result,
        .not_finite = (uintptr_t)gpu->not_finite,
        .moments = gpu->arena + layout->moments.offset,
        .count = (uint32_t)job->rows[result->space] * (uint32_t)result->width,
        .moment_quads = gpu->fused_norms ? (uint32_t)(layout->moments.bytes / FV_GPU_QUAD_BYTES) : 0,
    };
    return start(gpu, &l, !gpu->profile, error);
}
