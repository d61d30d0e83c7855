#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "backend/backend.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/cores.h"
#include "base/finite.h"

enum { STAGE_RESIZE, STAGE_TOWER, FIXED_STAGES };

struct fovea_encoder {
    fovea_model *model;
    fv_pool *pool;
    fv_runner *runner;
    fv_launched launched;
    fv_job job; /* of the last picture */
    uint64_t jobs_made;
    fv_scratch canvas, resizing;
    float *pooled;
    double *step_milliseconds; /* NULL unless profiling */
    fovea_stage *stages;
    size_t stage_count;
};

static fovea_status load(fovea_encoder *encoder, const char *name, const fovea_settings *settings,
                         fovea_error *error) {
    FV_TRY(fovea_model_open(name, settings, &encoder->model, error));
    const fv_tower *tower = &encoder->model->tower;
    encoder->pooled = malloc(tower->info.row_width * sizeof *encoder->pooled);
    encoder->stages = malloc((FIXED_STAGES + (size_t)tower->plan.step_count) * sizeof *encoder->stages);
    if (settings->profile)
        encoder->step_milliseconds = calloc(tower->plan.step_count, sizeof *encoder->step_milliseconds);
    if (!encoder->pooled || !encoder->stages || (settings->profile && !encoder->step_milliseconds))
        return FV_NO_MEMORY(error, "the encoder");

    FV_TRY(fv_pool_open(settings->threads ? settings->threads : fv_usable_cores(""), &encoder->pool, error));
    FV_TRY(fv_launch(encoder->model, settings, encoder->pool, &encoder->runner, &encoder->launched, error));
    fovea_encoder_info *info = &encoder->runner->info;
    info->address = encoder->launched.address.text;
    info->reason = encoder->launched.reason;
    info->threads = fv_pool_threads(encoder->pool);
    fv_log(settings, FOVEA_LOG_INFO, "%s on %s (%s, %d threads)", tower->info.family, info->device,
           info->kernels, info->threads);
    return FOVEA_OK;
}

fovea_status fovea_encoder_open(const char *model_name, const fovea_settings *settings,
                                fovea_encoder **encoder, fovea_error *error) {
    FV_CLEAR_RESULT(encoder, error);
    fovea_settings settled;
    FV_TRY(fv_settle_settings(settings, &settled, error));
    fovea_encoder *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FV_NO_MEMORY(error, "the encoder");
    const fovea_status status = load(opened, model_name, &settled, error);
    if (status == FOVEA_OK)
        *encoder = opened;
    else
        fovea_encoder_close(opened);
    return status;
}

const fovea_model *fovea_encoder_model(const fovea_encoder *encoder) {
    return encoder->model;
}

const fovea_encoder_info *fovea_encoder_describe(const fovea_encoder *encoder) {
    return &encoder->runner->info;
}

static fovea_status lay_out(fovea_encoder *encoder, const fv_placement *placement, fovea_error *error) {
    const fv_tower *tower = &encoder->model->tower;
    fv_job *job = &encoder->job;
    if (job->canvas_width != placement->canvas_width || job->canvas_height != placement->canvas_height) {
        fv_job_free(job);
        job->serial = ++encoder->jobs_made;
        job->canvas_width = placement->canvas_width;
        job->canvas_height = placement->canvas_height;
        const fovea_status status = tower->family->lay_out(tower, job, error);
        if (status != FOVEA_OK) {
            fv_job_free(job);
            return status;
        }
    }
    return FOVEA_OK;
}

/* A picture that already is the canvas is not copied. */
static fovea_status paint(fovea_encoder *encoder, const fv_image *image, const fv_placement *place,
                          const uint8_t **canvas, fovea_error *error) {
    *canvas = image->pixels;
    if (image->width == place->scaled_width && image->height == place->scaled_height &&
        image->width == place->canvas_width && image->height == place->canvas_height)
        return FOVEA_OK;
    if (!fv_scratch_reserve(&encoder->canvas, 3 * (size_t)place->canvas_width * place->canvas_height))
        return FV_NO_MEMORY(error, "the resized picture");
    *canvas = encoder->canvas.data;
    return fv_image_place(image, place, encoder->pool, &encoder->resizing, encoder->canvas.data, error);
}

#define CHECK_TASK_VALUES ((size_t)1 << 17)

typedef struct finite_check {
    const float *values;
    size_t count;
    atomic_bool failed;
} finite_check;

static void check_part(void *context, size_t index, int thread) {
    (void)thread;
    finite_check *check = context;
    const size_t first = index * CHECK_TASK_VALUES;
    if (!fv_all_finite(check->values + first, FV_MIN(CHECK_TASK_VALUES, check->count - first)))
        check->failed = true;
}

static fovea_status check_finite(fv_pool *pool, const fovea_rows *rows, fovea_error *error) {
    finite_check check = {rows->values, (size_t)rows->grid.tokens * rows->grid.row_width, false};
    fv_pool_run(pool, fv_ceil_div(check.count, CHECK_TASK_VALUES), check_part, &check);
    if (check.failed)
        return FV_FAIL(error, FOVEA_ERROR_COMPUTE,
                       "the result is not finite; the model's weights may be damaged");
    return FOVEA_OK;
}

static void average_cells(const fovea_rows *rows, float *mean) {
    const size_t width = (size_t)rows->grid.row_width;
    const int cells = rows->grid.tokens - rows->grid.leading;
    memset(mean, 0, width * sizeof *mean);
    for (int row = rows->grid.leading; row < rows->grid.tokens; row++)
        for (size_t column = 0; column < width; column++)
            mean[column] += rows->values[row * width + column] / (float)cells;
}

static void record_stages(fovea_encoder *encoder, double resize_milliseconds, double tower_milliseconds) {
    const fv_plan *plan = &encoder->model->tower.plan;
    fovea_stage *stages = encoder->stages;
    stages[STAGE_RESIZE] = (fovea_stage){"resize", resize_milliseconds, 0};
    stages[STAGE_TOWER] = (fovea_stage){"tower", tower_milliseconds, fv_plan_flop(plan, &encoder->job)};
    encoder->stage_count = FIXED_STAGES;
    for (int i = 0; encoder->step_milliseconds && i < plan->step_count; i++) {
        size_t at = FIXED_STAGES;
        while (at < encoder->stage_count && strcmp(stages[at].name, plan->steps[i].label) != 0)
            at++;
        if (at == encoder->stage_count)
            stages[encoder->stage_count++] = (fovea_stage){plan->steps[i].label, 0, 0};
        stages[at].milliseconds += encoder->step_milliseconds[i];
        stages[at].flop += fv_step_flop(plan, &plan->steps[i], &encoder->job);
    }
}

fovea_status fovea_encode(fovea_encoder *encoder, const fovea_picture *picture, fovea_rows *rows,
                          fovea_error *error) {
    FV_REQUIRE(encoder != NULL && picture != NULL && rows != NULL, error);
    *rows = (fovea_rows){0};
    encoder->stage_count = 0;
    const double start = fv_milliseconds();
    fovea_rows all;
    fv_placement placement;
    FV_TRY(fv_model_place(encoder->model, picture->image.width, picture->image.height, &placement, &all.grid,
                          error));
    FV_TRY(lay_out(encoder, &placement, error));
    const uint8_t *canvas;
    FV_TRY(paint(encoder, &picture->image, &placement, &canvas, error));

    const double prepared = fv_milliseconds();
    FV_TRY(encoder->runner->run(encoder->runner, &encoder->job, canvas, &all.values,
                                encoder->step_milliseconds, error));
    FV_TRY(check_finite(encoder->pool, &all, error));
    record_stages(encoder, prepared - start, fv_milliseconds() - prepared);

    *rows = (fovea_rows){fv_pooled_grid(all.grid, encoder->model->pool), all.values};
    if (encoder->model->pool == FOVEA_POOL_MEAN) {
        average_cells(&all, encoder->pooled);
        rows->values = encoder->pooled;
    }
    return FOVEA_OK;
}

size_t fovea_encoder_stages(const fovea_encoder *encoder, const fovea_stage **stages) {
    *stages = encoder->stages;
    return encoder->stage_count;
}

void fovea_encoder_close(fovea_encoder *encoder) {
    if (!encoder)
        return;
    if (encoder->runner)
        encoder->runner->close(encoder->runner);
    fv_pool_close(encoder->pool);
    fovea_model_close(encoder->model);
    fv_job_free(&encoder->job);
    fv_scratch_free(&encoder->canvas);
    fv_scratch_free(&encoder->resizing);
    free(encoder->pooled);
    free(encoder->step_milliseconds);
    free(encoder->stages);
    free(encoder);
}
