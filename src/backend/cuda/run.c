/* One pass: inputs up, the steps, rows down. Streamed groups travel on a second stream, ahead of their steps.
 */
#include "backend/cuda/engine.h"

static const char doing[] = "running";

/* Sends the first streamed group from `*next` on, once its slot has been released. */
static fovea_status send_next(const fv_cuda_engine *engine, int *next, fovea_error *error) {
    const fv_cuda_api *cu = &engine->cu;
    const fv_gpu_layout *layout = &engine->base.layout;
    while (*next < layout->group_count && !layout->groups[*next].streamed)
        ++*next;
    if (*next == layout->group_count)
        return FOVEA_OK;
    const int index = (*next)++, slot = fv_gpu_slot_of(layout, index);
    const fv_cuda_group *own = &engine->groups[index];
    CU_TRY(cu, cuStreamWaitEvent(engine->transfer, engine->released[slot], 0), doing, error);
    CU_TRY(cu,
           cuMemcpyHtoDAsync(own->weights, own->kept, layout->groups[index].bytes - FV_GPU_SLACK,
                             engine->transfer),
           doing, error);
    return fv_cuda_check(cu, cu->cuEventRecord(engine->filled[slot], engine->transfer), doing, error);
}

static fovea_status run_group(const fv_cuda_engine *engine, int index, const fv_job *job, int *next,
                              fovea_error *error) {
    const fv_cuda_api *cu = &engine->cu;
    const fv_gpu_group *group = &engine->base.layout.groups[index];
    const int slot = group->streamed ? fv_gpu_slot_of(&engine->base.layout, index) : 0;
    if (group->streamed)
        CU_TRY(cu, cuStreamWaitEvent(engine->compute, engine->filled[slot], 0), doing, error);
    for (int step = group->first_step; step < group->end_step; step++) {
        if (engine->profile)
            CU_TRY(cu, cuEventRecord(engine->steps[step].started, engine->compute), doing, error);
        const bool follows_copy = step == 0 || (group->streamed && step == group->first_step);
        FV_TRY(fv_cuda_launch(engine, step, job, !follows_copy && !engine->profile, error));
    }
    if (!group->streamed)
        return FOVEA_OK;
    CU_TRY(cu, cuEventRecord(engine->released[slot], engine->compute), doing, error);
    return send_next(engine, next, error);
}

static fovea_status send_inputs(fv_cuda_engine *engine, const fv_job *job, const uint8_t *canvas,
                                fovea_error *error) {
    fv_gpu_inputs *inputs = &engine->inputs;
    /* Where a copy is needed, the driver's own staging is the quicker while one thread would do it anyway. */
    const bool direct =
        canvas == engine->base.canvas_room || fv_gpu_canvas_bytes(job) < FV_GPU_SHARED_COPY_BYTES;
    if (direct)
        CU_TRY(&engine->cu,
               cuMemcpyHtoDAsync(engine->job + engine->base.layout.canvas.offset, canvas,
                                 fv_gpu_canvas_bytes(job), engine->compute),
               doing, error);
    if (engine->hopper_heads)
        inputs->tile_rows[0] =
            FV_CUDA_GROUP_ROWS * fv_cuda_best_attention_groups(fv_segments_of(job, false),
                                                               engine->hopper_heads, engine->multiprocessors);
    fv_gpu_stage(inputs, &engine->base.layout, job, direct ? NULL : canvas, engine->base.pool);
    for (const fv_gpu_range *range = inputs->changed; range < inputs->changed + inputs->changed_count;
         range++)
        CU_TRY(&engine->cu,
               cuMemcpyHtoDAsync(engine->job + range->offset, inputs->staged + range->offset, range->bytes,
                                 engine->compute),
               doing, error);
    return FOVEA_OK;
}

static fovea_status read_clock(const fv_cuda_engine *engine, double *step_milliseconds, fovea_error *error) {
    const int count = engine->base.plan->step_count;
    for (int step = 0; step < count; step++) {
        float milliseconds;
        CU_TRY(&engine->cu,
               cuEventElapsedTime(&milliseconds, engine->steps[step].started,
                                  step + 1 < count ? engine->steps[step + 1].started : engine->ended),
               "reading its clock", error);
        step_milliseconds[step] = milliseconds;
    }
    return FOVEA_OK;
}

fovea_status fv_cuda_run(fv_cuda_engine *engine, const fv_job *job, const uint8_t *canvas,
                         double *step_milliseconds, fovea_error *error) {
    const fv_cuda_api *cu = &engine->cu;
    const fv_gpu_layout *layout = &engine->base.layout;
    FV_TRY(send_inputs(engine, job, canvas, error));
    int next = 0;
    for (int slot = 0; slot < layout->slot_count; slot++)
        FV_TRY(send_next(engine, &next, error));
    for (int group = 0; group < layout->group_count; group++)
        FV_TRY(run_group(engine, group, job, &next, error));
    if (engine->profile)
        CU_TRY(cu, cuEventRecord(engine->ended, engine->compute), doing, error);
    *engine->not_finite = 0;
    FV_TRY(fv_cuda_deliver(engine, job, error));
    CU_TRY(cu, cuStreamSynchronize(engine->compute), doing, error);
    engine->base.is_finite = !*engine->not_finite;
    return step_milliseconds && engine->profile ? read_clock(engine, step_milliseconds, error) : FOVEA_OK;
}
