/* Which of a step's kernels runs: the one that a check names, the tuned one, or the best by an estimate. */
#include <stdio.h>
#include <string.h>

#include "backend/cuda/gpu.h"

#define ESTIMATE                                                                                             \
    { "estimate" }

int fv_cuda_most_groups(const fv_cuda_gpu *gpu, int head_size) {
    return (gpu->tier == FV_CUDA_HOPPER ? FV_CUDA_ATTENTION_GROUPS : 2) - (head_size > FV_CUDA_NARROW_HEAD);
}

static void tune_attention(fv_cuda_gpu *gpu) {
    const fv_plan *plan = gpu->base.plan;
    int head_size = 0;
    for (int i = 0; i < plan->buffer_count; i++)
        head_size = FV_MAX(head_size, plan->buffers[i].head_size);
    const int most = fv_cuda_most_groups(gpu, head_size);
    fv_gpu_label candidates[1 + FV_CUDA_ATTENTION_GROUPS] = {ESTIMATE};
    for (int groups = 1; groups <= most; groups++)
        snprintf(candidates[groups].text, sizeof candidates->text, "%d queries", groups * FV_CUDA_GROUP_ROWS);
    if (most > 1 && fv_cuda_takes_head(head_size))
        gpu->tuning.attention_groups = fv_gpu_tuned(&gpu->base, "attention", candidates, 1 + most);
}

/* Products that a tower has once are not worth the tuner's time. */
static bool is_second_of_its_label(const fv_plan *plan, const fv_step *step) {
    int before = 0;
    for (const fv_step *other = plan->steps; other < step; other++)
        before += other->kind == FV_STEP_LINEAR && strcmp(other->label, step->label) == 0;
    return step->kind == FV_STEP_LINEAR && before == 1;
}

static void tune_products(fv_cuda_gpu *gpu) {
    const fv_plan *plan = gpu->base.plan;
    fv_gpu_label candidates[1 + FV_CUDA_MMA_TILE_COUNT] = {ESTIMATE};
    for (int i = 0; i < FV_CUDA_MMA_TILE_COUNT; i++)
        snprintf(candidates[1 + i].text, sizeof candidates->text, "%dx%d", fv_cuda_mma_tiles[i].rows,
                 fv_cuda_mma_tiles[i].columns);
    for (int i = 0, count = 0; i < plan->step_count && count < FV_CUDA_MOST_TUNED_PRODUCTS; i++)
        if (is_second_of_its_label(plan, &plan->steps[i])) {
            fv_gpu_label name;
            snprintf(name.text, sizeof name.text, "tile of %s", plan->steps[i].label);
            gpu->tuning.products[count].label = plan->steps[i].label;
            gpu->tuning.products[count++].tile =
                fv_gpu_tuned(&gpu->base, name.text, candidates, FV_COUNT(candidates));
        }
}

/* Hopper's estimate for products was fitted to measurements, and follows the job's size, which a tuning
 * cannot. */
void fv_cuda_read_tuning(fv_cuda_gpu *gpu) {
    static const fv_gpu_label sums[] = {{"float32"}, {"float16 runs"}};
    if (gpu->base.layout.value_bytes == sizeof(float))
        return;
    if (gpu->tier == FV_CUDA_AMPERE)
        gpu->tuning.short_runs = fv_gpu_tuned(&gpu->base, "sums", sums, FV_COUNT(sums));
    tune_attention(gpu);
    if (gpu->tier == FV_CUDA_AMPERE && !gpu->tuning.short_runs)
        tune_products(gpu);
}

int fv_cuda_choose_groups(const fv_cuda_gpu *gpu, const fv_job *job) {
    const fv_plan *plan = gpu->base.plan;
    const fv_cuda_step *own = &gpu->steps[gpu->attention - plan->steps];
    const int heads =
        plan->buffers[gpu->attention->output].width / plan->buffers[gpu->attention->input].head_size;
    const fv_segments segments = fv_segments_of(job, FV_SCOPE_SEGMENTS);
    if (gpu->base.variant)
        return gpu->base.variant % own->kernel_count + 1;
    if (gpu->tuning.attention_groups)
        return gpu->tuning.attention_groups;
    if (own->style == FV_CUDA_WGMMA)
        return fv_cuda_best_attention_groups(segments, heads, own->kernel_count, gpu->multiprocessors);
    return fv_cuda_best_mma_groups(segments, heads, own->kernel_count, own->resident, gpu->multiprocessors);
}

int fv_cuda_choose_tile(const fv_cuda_gpu *gpu, int index, fv_cuda_product product) {
    const fv_cuda_step *own = &gpu->steps[index];
    if (own->style == FV_CUDA_WGMMA)
        return gpu->base.variant ? fv_cuda_nth_tile(product, gpu->base.variant - 1)
                                 : fv_cuda_best_tile(product, gpu->multiprocessors);
    if (gpu->base.variant)
        return (gpu->base.variant - 1) % own->kernel_count;
    for (int i = 0; i < FV_CUDA_MOST_TUNED_PRODUCTS; i++)
        if (gpu->tuning.products[i].tile &&
            strcmp(gpu->tuning.products[i].label, gpu->base.plan->steps[index].label) == 0)
            return gpu->tuning.products[i].tile - 1;
    return fv_cuda_best_mma_tile(product, own->kernel_count, gpu->multiprocessors);
}
