/* Encoding: pictures are gathered into passes, and each pass's result is checked and shared out. */
#include "api/passes.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/encoder.h"
#include "base/arith.h"
#include "base/clock.h"
#include "base/finite.h"

#define CHECK_TASK_VALUES ((size_t)1 << 17)

/* Rows that cannot stay in the runner's memory: changed ones, or those of a pass that another follows. */
typedef struct fv_kept_rows {
    struct fv_kept_rows *next;
    _Alignas(max_align_t) float values[];
} kept_rows;

/* One call of the API. */
typedef struct call {
    fovea_encoder *encoder;
    fovea_rows *rows;
    fovea_error *errors; /* may be NULL */
    size_t first_failed;
    fovea_status status; /* of that picture */
} call;

typedef struct pass {
    call *call;
    fv_member *members;
    size_t count;
    bool is_last;
    const float *values;
    size_t checks_each; /* tasks for each member */
    atomic_bool not_finite[FV_MAX_PASS_PICTURES];
    float *copies[FV_MAX_PASS_PICTURES]; /* where a member's rows go, or NULL if they stay */
} pass;

void fv_drop_kept_rows(fovea_encoder *encoder) {
    while (encoder->kept) {
        kept_rows *next = encoder->kept->next;
        free(encoder->kept);
        encoder->kept = next;
    }
}

static float *keep_room(fovea_encoder *encoder, size_t count) {
    kept_rows *kept = malloc(sizeof *kept + count * sizeof(float));
    if (!kept)
        return NULL;
    kept->next = encoder->kept;
    encoder->kept = kept;
    return kept->values;
}

static void fail(call *self, size_t index, const fovea_error *error) {
    if (self->errors)
        self->errors[index] = *error;
    if (self->status == FOVEA_OK || index < self->first_failed) {
        self->first_failed = index;
        self->status = error->status;
    }
}

static size_t value_count(const fovea_grid *grid) {
    return (size_t)grid->tokens * grid->row_width;
}

static const float *values_of(const pass *self, const fv_member *member) {
    const int first_token = member->first_row / fv_rows_per_token(&self->call->encoder->model->tower);
    return self->values + (size_t)first_token * member->grid.row_width;
}

static void check_part(void *context, size_t index, int thread) {
    (void)thread;
    pass *self = context;
    const size_t own = index / self->checks_each, first = index % self->checks_each * CHECK_TASK_VALUES;
    const size_t count = value_count(&self->members[own].grid);
    if (first < count && !fv_all_finite(values_of(self, &self->members[own]) + first,
                                        FV_MIN(CHECK_TASK_VALUES, count - first)))
        self->not_finite[own] = true;
}

static void check_finite(pass *self) {
    for (size_t i = 0; i < self->count; i++)
        self->checks_each =
            FV_MAX(self->checks_each, fv_ceil_div(value_count(&self->members[i].grid), CHECK_TASK_VALUES));
    fv_pool_run(self->call->encoder->pool, self->count * self->checks_each, check_part, self);
}

static void average_cells(const fovea_grid *grid, const float *values, float *mean) {
    const size_t width = (size_t)grid->row_width;
    const int cells = grid->tokens - grid->leading;
    memset(mean, 0, width * sizeof *mean);
    for (int row = grid->leading; row < grid->tokens; row++)
        for (size_t column = 0; column < width; column++)
            mean[column] += values[row * width + column] / (float)cells;
}

/* A row of zeros has no direction, and stays. */
static void normalize_row(float *row, int width) {
    double squares = 0;
    for (int i = 0; i < width; i++)
        squares += (double)row[i] * row[i];
    const double scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (int i = 0; i < width; i++)
        row[i] = (float)(row[i] * scale);
}

static const float *output_of(const pass *self, const fv_member *member) {
    const bool skips = self->call->encoder->model->tower.output == FV_OUTPUT_CELLS;
    return values_of(self, member) + (skips ? (size_t)member->grid.leading * member->grid.row_width : 0);
}

static void copy_out(void *context, size_t index, int thread) {
    (void)thread;
    const pass *self = context;
    const fovea_model *model = self->call->encoder->model;
    const fv_member *member = &self->members[index];
    const fovea_grid *grid = &self->call->rows[member->index].grid;
    float *copy = self->copies[index];
    if (!copy)
        return;
    if (model->pool == FOVEA_POOL_MEAN)
        average_cells(&member->grid, values_of(self, member), copy);
    else
        memcpy(copy, output_of(self, member), value_count(grid) * sizeof *copy);
    for (int row = 0; model->normalize && row < grid->tokens; row++)
        normalize_row(copy + (size_t)row * grid->row_width, grid->row_width);
}

static fovea_status hand_out(pass *self, size_t index, bool copied, fovea_error *error) {
    fovea_encoder *encoder = self->call->encoder;
    const fv_member *member = &self->members[index];
    if (self->not_finite[index])
        return FV_FAIL(error, FOVEA_ERROR_COMPUTE, FV_NOT_FINITE);
    fovea_rows rows = {fv_output_grid(encoder->model, member->grid), output_of(self, member)};
    if (copied)
        rows.values = self->copies[index] = keep_room(encoder, value_count(&rows.grid));
    if (!rows.values)
        return FV_NO_MEMORY(error, "the picture's rows");
    self->call->rows[member->index] = rows;
    return FOVEA_OK;
}

static void share_out(pass *self) {
    const fovea_model *model = self->call->encoder->model;
    const bool copied = !self->is_last || model->pool == FOVEA_POOL_MEAN || model->normalize;
    fovea_error error;
    for (size_t i = 0; i < self->count; i++)
        if (hand_out(self, i, copied, &error) != FOVEA_OK)
            fail(self->call, self->members[i].index, &error);
    if (copied)
        fv_pool_run(self->call->encoder->pool, self->count, copy_out, self);
}

static fovea_stage *stage_named(fovea_encoder *encoder, size_t from, const char *name) {
    size_t at = from;
    while (at < encoder->stage_count && strcmp(encoder->stages[at].name, name) != 0)
        at++;
    if (at == encoder->stage_count)
        encoder->stages[encoder->stage_count++] = (fovea_stage){name, 0, 0};
    return &encoder->stages[at];
}

static void add_stages(const pass *self, double resize_milliseconds, double tower_milliseconds) {
    fovea_encoder *encoder = self->call->encoder;
    const fv_plan *plan = &encoder->model->tower.plan;
    stage_named(encoder, FV_STAGE_RESIZE, "resize")->milliseconds += resize_milliseconds;
    fovea_stage *tower = stage_named(encoder, FV_STAGE_TOWER, "tower");
    tower->milliseconds += tower_milliseconds;
    for (size_t i = 0; i < self->count; i++)
        tower->flop += fv_plan_flop(plan, self->members[i].job);
    for (int step = 0; encoder->step_milliseconds && step < plan->step_count; step++) {
        fovea_stage *stage = stage_named(encoder, FV_FIXED_STAGES, plan->steps[step].label);
        stage->milliseconds += encoder->step_milliseconds[step];
        for (size_t i = 0; i < self->count; i++)
            stage->flop += fv_step_flop(plan, &plan->steps[step], self->members[i].job);
    }
}

static fovea_status try_pass(call *owner, fv_member *members, size_t count, bool is_last,
                             fovea_error *error) {
    fovea_encoder *encoder = owner->encoder;
    pass self = {.call = owner, .members = members, .count = count, .is_last = is_last};
    const double start = fv_milliseconds();
    const fv_job *job;
    const uint8_t *canvas;
    FV_TRY(fv_stage(encoder->stager, members, count, encoder->runner->canvas_room, &job, &canvas, error));
    const double prepared = fv_milliseconds();
    FV_TRY(
        encoder->runner->run(encoder->runner, job, canvas, &self.values, encoder->step_milliseconds, error));
    if (!encoder->runner->is_finite)
        check_finite(&self);
    add_stages(&self, prepared - start, fv_milliseconds() - prepared);
    share_out(&self);
    return FOVEA_OK;
}

/* When a pass fails as a whole, each of its pictures gets a try of its own. */
static void run_pass(call *self, size_t count, bool is_last) {
    fv_member *members = self->encoder->members;
    fovea_error error;
    if (count > 1 && try_pass(self, members, count, is_last, &error) == FOVEA_OK)
        return;
    for (size_t i = 0; i < count; i++)
        if (try_pass(self, &members[i], 1, is_last && i + 1 == count, &error) != FOVEA_OK)
            fail(self, members[i].index, &error);
}

static fovea_status place(const fovea_encoder *encoder, const fovea_picture *picture, fv_member *member,
                          fovea_error *error) {
    if (!picture)
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "the picture is NULL");
    member->image = &picture->image;
    return fv_model_place(encoder->model, picture->image.width, picture->image.height, &member->placement,
                          &member->grid, error);
}

int fv_pass_rows(const fovea_encoder *encoder) {
    return encoder->pass_rows;
}

int fv_rows_in_pass(const fovea_encoder *encoder, const fovea_picture *picture) {
    fv_member member;
    return place(encoder, picture, &member, NULL) == FOVEA_OK ? fv_stager_rows(encoder->stager, &member.grid)
                                                              : 0;
}

static fovea_status encode(call self, const fovea_picture *const *pictures, size_t count) {
    fovea_encoder *encoder = self.encoder;
    fv_drop_kept_rows(encoder);
    encoder->stage_count = 0;
    size_t waiting = 0;
    int filled = 0;
    for (size_t i = 0; i < count; i++) {
        self.rows[i] = (fovea_rows){0};
        fv_member member = {.index = i};
        fovea_error error;
        if (place(encoder, pictures[i], &member, &error) != FOVEA_OK) {
            fail(&self, i, &error);
            continue;
        }
        const int rows = fv_stager_rows(encoder->stager, &member.grid);
        if (waiting == FV_MAX_PASS_PICTURES || filled + rows > encoder->pass_rows) {
            run_pass(&self, waiting, false);
            waiting = 0;
            filled = 0;
        }
        encoder->members[waiting++] = member;
        filled += rows;
    }
    run_pass(&self, waiting, true);
    return self.status;
}

fovea_status fovea_encode(fovea_encoder *encoder, const fovea_picture *picture, fovea_rows *rows,
                          fovea_error *error) {
    FV_REQUIRE(encoder != NULL && picture != NULL && rows != NULL, error);
    return encode((call){.encoder = encoder, .rows = rows, .errors = error}, &picture, 1);
}

fovea_status fovea_encode_many(fovea_encoder *encoder, fovea_picture *const *pictures, size_t count,
                               fovea_rows *rows, fovea_error *errors) {
    const bool usable = encoder && (count == 0 || (pictures && rows));
    for (size_t i = 0; errors && i < count; i++)
        fv_set_error(&errors[i], usable ? FOVEA_OK : FOVEA_ERROR_ARGUMENT, "%s",
                     usable ? "" : "fovea_encode_many needs an encoder, pictures and rows");
    if (usable)
        return encode((call){.encoder = encoder, .rows = rows, .errors = errors},
                      (const fovea_picture *const *)pictures, count);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = (fovea_rows){0};
    return FOVEA_ERROR_ARGUMENT;
}
