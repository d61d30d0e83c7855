/* One pass: inputs up, the steps, rows down. Streamed groups travel on a second stream, ahead of their steps.
 */
#include "backend/cuda/gpu.h"

static const char doing[] = "running";

/* Sends the streamed groups from `*next` on whose places are free once `done` groups have run. */
static fovea_status send_ahead(const fv_cuda_gpu *gpu, int *next, int done, fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    for (int index; (index = fv_gpu_next_to_send(&gpu->base.layout, next, done)) != FV_GPU_NO_GROUP;) {
        const fv_gpu_group *group = &gpu->base.layout.groups[index];
        const fv_cuda_group *own = &gpu->groups[index];
        if (group->after != FV_GPU_NO_GROUP)
            CU_TRY(cu, cuStreamWaitEvent(gpu->transfer, gpu->groups[group->after].used, 0), doing, error);
        CU_TRY(cu, cuMemcpyHtoDAsync(own->weights, own->kept, group->bytes - FV_GPU_SLACK, gpu->transfer),
               doing, error);
        CU_TRY(cu, cuEventRecord(own->sent, gpu->transfer), doing, error);
    }
    return FOVEA_OK;
}

static fovea_status run_group(const fv_cuda_gpu *gpu, int index, const fv_job *job, int *next,
                              fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    const fv_gpu_group *group = &gpu->base.layout.groups[index];
    if (group->streamed)
        CU_TRY(cu, cuStreamWaitEvent(gpu->compute, gpu->groups[index].sent, 0), doing, error);
    bool follows_copy = index == 0 || group->streamed;
    for (fv_gpu_slice slice = FV_GPU_NO_SLICE; fv_gpu_next_slice(&gpu->base.layout, job, group, &slice);) {
        const fv_cuda_step *own = &gpu->steps[slice.step];
        if (gpu->profile && slice.first_row == 0)
            CU_TRY(cu, cuEventRecord(own->started, gpu->compute), doing, error);
        if (own->style == FV_CUDA_FUSED || !fv_step_runs(&gpu->base.plan->steps[slice.step], job))
            continue;
        FV_TRY(fv_cuda_launch(gpu, slice, job, !follows_copy && !gpu->profile, error));
        follows_copy = false;
    }
    if (!group->streamed)
        return FOVEA_OK;
    CU_TRY(cu, cuEventRecord(gpu->groups[index].used, gpu->compute), doing, error);
    return send_ahead(gpu, next, index + 1, error);
}

fovea_status fv_cuda_start_steps(const fv_cuda_gpu *gpu, const fv_job *job, fovea_error *error) {
    int next = 0;
    FV_TRY(send_ahead(gpu, &next, 0, error));
    for (int group = 0; group < gpu->base.layout.group_count; group++)
        FV_TRY(run_group(gpu, group, job, &next, error));
    return FOVEA_OK;
}

static fovea_status send_inputs(fv_cuda_gpu *gpu, const fv_job *job, const uint8_t *canvas,
                                fovea_error *error) {
    fv_gpu_inputs *inputs = &gpu->inputs;
    const bool direct = canvas == gpu->base.canvas_room || canvas == gpu->base.second_room;
    if (direct)
        CU_TRY(&gpu->cu,
               cuMemcpyHtoDAsync(gpu->job + gpu->base.layout.canvas.offset, canvas, fv_canvas_bytes(job),
                                 gpu->compute),
               doing, error);
    if (gpu->attention)
        inputs->tile_rows[0] = FV_CUDA_GROUP_ROWS * fv_cuda_choose_groups(gpu, job);
    fv_gpu_stage(inputs, &gpu->base.layout, job, direct ? NULL : canvas, gpu->base.pool);
    for (const fv_gpu_range *range = inputs->changed; range < inputs->changed + inputs->changed_count;
         range++)
        CU_TRY(&gpu->cu,
               cuMemcpyHtoDAsync(gpu->job + range->offset, inputs->staged + range->offset, range->bytes,
                                 gpu->compute),
               doing, error);
    return FOVEA_OK;
}

static fovea_status read_clock(const fv_cuda_gpu *gpu, double *step_milliseconds, fovea_error *error) {
    const int count = gpu->base.plan->step_count;
    for (int step = 0; step < count; step++) {
        float milliseconds;
        CU_TRY(&gpu->cu,
               cuEventElapsedTime(&milliseconds, gpu->steps[step].started,
                                  step + 1 < count ? gpu->steps[step + 1].started : gpu->ended),
               "reading its clock", error);
        step_milliseconds[step] = milliseconds;
    }
    return FOVEA_OK;
}

fovea_status fv_cuda_run(fv_cuda_gpu *gpu, const fv_job *job, const uint8_t *canvas,
                         double *step_milliseconds, fovea_error *error) {
    const fv_cuda_api *cu = &gpu->cu;
    FV_TRY(send_inputs(gpu, job, canvas, error));
    if (fv_cuda_has_graph(gpu, job))
        CU_TRY(cu, cuGraphLaunch(gpu->graph.replay, gpu->compute), doing, error);
    else
        FV_TRY(fv_cuda_start_steps(gpu, job, error));
    if (gpu->profile)
        CU_TRY(cu, cuEventRecord(gpu->ended, gpu->compute), doing, error);
    fv_do_host_work(gpu->base.host_work);
    *gpu->not_finite = 0;
    FV_TRY(fv_cuda_deliver(gpu, job, error));
    fv_cuda_record_if_repeated(gpu, job);
    CU_TRY(cu, cuStreamSynchronize(gpu->compute), doing, error);
    gpu->base.is_finite = !*gpu->not_finite;
    return step_milliseconds && gpu->profile ? read_clock(gpu, step_milliseconds, error) : FOVEA_OK;
}
