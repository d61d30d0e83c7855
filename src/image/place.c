/* Resizing is one pass along each axis that changes, with 8-bit pixels between them. Only the outputs that
 * land on the canvas are computed, and only the source that they read is touched. */
#include <string.h>

#include "base/arith.h"
#include "base/isa.h"
#include "image/decoder.h"
#include "image/resample.h"

#define CACHE_LINE 64
#define ROWS_PER_TASK 16
#define TAPS_PER_TASK 128

typedef struct job {
    const fv_resampler *resampler;
    fv_taps across, down;
    uint8_t *between; /* the first pass's pixels */
    uint8_t *work;    /* [threads, work_size] */
    size_t work_size;
    fv_pass pass; /* the one under way, and its kernel */
    fv_resample_rows *kernel;
} job;

static const fv_resampler *best_resampler(void) {
#ifdef __x86_64__
    if (fv_isa_allowed(FV_ISA_AVX2))
        return &fv_resampler_avx2;
#endif
    return &fv_resampler_portable;
}

/* The order changes the rounding. This is Pillow's rule since version 13. */
static bool goes_down_first(const job *self) {
    const int64_t lost_rows = self->down.source_size - self->down.scaled_size;
    const int64_t lost_columns = self->across.source_size - self->across.scaled_size;
    return lost_rows > 0 && lost_rows > 2 * lost_columns;
}

static size_t between_stride(const job *self) {
    return fv_round_up((size_t)(goes_down_first(self) ? self->across.span : self->across.count) * 3,
                       CACHE_LINE);
}

static size_t between_size(const job *self) {
    if (!fv_taps_resize(&self->across) || !fv_taps_resize(&self->down))
        return 0;
    return between_stride(self) * (goes_down_first(self) ? self->down.count : self->down.span);
}

static bool reserve_memory(job *self, int threads, fv_scratch *scratch) {
    size_t work = FV_MAX(self->across.stride, self->down.stride) * sizeof(double);
    if (self->resampler->horizontal_work_size)
        work = FV_MAX(work, self->resampler->horizontal_work_size(&self->across));
    self->work_size = fv_round_up(work, CACHE_LINE);
    const size_t across_at = self->work_size * threads;
    const size_t down_at = across_at + fv_round_up(fv_taps_table_size(&self->across), CACHE_LINE);
    const size_t between_at = down_at + fv_round_up(fv_taps_table_size(&self->down), CACHE_LINE);
    if (!fv_scratch_reserve(scratch, between_at + between_size(self)))
        return false;
    self->work = scratch->data;
    fv_taps_use_memory(&self->across, self->work + across_at);
    fv_taps_use_memory(&self->down, self->work + down_at);
    self->between = self->work + between_at;
    return true;
}

static void *work_of(const job *self, int thread) {
    return self->work + thread * self->work_size;
}

static size_t taps_tasks(const fv_taps *taps) {
    return fv_taps_resize(taps) ? fv_ceil_div(taps->count, TAPS_PER_TASK) : 0;
}

static void taps_task(void *context, size_t index, int thread) {
    const job *self = context;
    const size_t across_tasks = taps_tasks(&self->across);
    const fv_taps *taps = index < across_tasks ? &self->across : &self->down;
    const int begin = (int)(index < across_tasks ? index : index - across_tasks) * TAPS_PER_TASK;
    fv_taps_fill(taps, begin, FV_MIN(begin + TAPS_PER_TASK, taps->count), work_of(self, thread));
}

static void rows_task(void *context, size_t index, int thread) {
    const job *self = context;
    const int begin = (int)index * ROWS_PER_TASK;
    self->kernel(&self->pass, begin, FV_MIN(begin + ROWS_PER_TASK, self->pass.height), work_of(self, thread));
}

static void run_pass(job *self, fv_pass pass, const fv_taps *taps, fv_pool *pool) {
    self->pass = pass;
    self->pass.taps = taps;
    self->kernel = taps == &self->down ? self->resampler->vertical : self->resampler->horizontal;
    fv_pool_run(pool, fv_ceil_div(pass.height, ROWS_PER_TASK), rows_task, self);
}

static void run_both_passes(job *self, fv_pass whole, fv_pool *pool) {
    const bool down_first = goes_down_first(self);
    fv_pass first = whole, second = whole;
    second.source = first.target = self->between;
    second.source_stride = first.target_stride = between_stride(self);
    if (down_first)
        first.width = self->across.span;
    else
        first.height = self->down.span;
    run_pass(self, first, down_first ? &self->down : &self->across, pool);
    run_pass(self, second, down_first ? &self->across : &self->down, pool);
}

/* `whole` leads from the picture to the canvas. */
static fovea_status resize(job *self, fv_pass whole, fv_pool *pool, fv_scratch *scratch, fovea_error *error) {
    const bool across = fv_taps_resize(&self->across), down = fv_taps_resize(&self->down);
    if (!across && !down) {
        for (int y = 0; y < whole.height; y++)
            memcpy(whole.target + y * whole.target_stride, whole.source + y * whole.source_stride,
                   (size_t)whole.width * 3);
        return FOVEA_OK;
    }
    if (!reserve_memory(self, fv_pool_threads(pool), scratch))
        return FV_NO_MEMORY(error, "resizing the picture");
    fv_pool_run(pool, taps_tasks(&self->across) + taps_tasks(&self->down), taps_task, self);
    if (across && down)
        run_both_passes(self, whole, pool);
    else
        run_pass(self, whole, across ? &self->across : &self->down, pool);
    return FOVEA_OK;
}

/* The part of a canvas's side that the picture covers. */
static fv_window covered(int canvas_size, int scaled_size, int offset) {
    const int64_t first = FV_MAX(offset, 0), end = FV_MIN((int64_t)offset + scaled_size, canvas_size);
    return end > first ? (fv_window){(int)first, (int)(end - first)} : (fv_window){0, 0};
}

static void paint_bars(const fv_image *canvas, fv_window columns, fv_window rows) {
    const size_t right = columns.first + columns.count;
    for (int y = 0; y < canvas->height; y++) {
        const bool is_bar = y < rows.first || y >= rows.first + rows.count;
        memset(fv_image_at(canvas, 0, y), 0, (is_bar ? right : (size_t)columns.first) * 3);
        memset(fv_image_at(canvas, right, y), 0, (canvas->width - right) * 3);
    }
}

fovea_status fv_image_place(const fv_image *image, const fv_placement *placement, fv_pool *pool,
                            fv_scratch *scratch, uint8_t *canvas, fovea_error *error) {
    const fv_placement to = *placement;
    if (to.canvas_width <= 0 || to.canvas_height <= 0 || to.scaled_width <= 0 || to.scaled_height <= 0)
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "cannot resize to %dx%d on a canvas of %dx%d",
                       to.scaled_width, to.scaled_height, to.canvas_width, to.canvas_height);
    const fv_image target = {to.canvas_width, to.canvas_height, canvas};
    const fv_window columns = covered(to.canvas_width, to.scaled_width, to.left);
    const fv_window rows = covered(to.canvas_height, to.scaled_height, to.top);
    paint_bars(&target, columns, rows);
    if (columns.count == 0 || rows.count == 0)
        return FOVEA_OK;

    job self = {
        .resampler = best_resampler(),
        .across =
            fv_taps_plan(to.filter, image->width, to.scaled_width, columns.first - to.left, columns.count),
        .down = fv_taps_plan(to.filter, image->height, to.scaled_height, rows.first - to.top, rows.count),
    };
    const fv_pass whole = {
        .source = fv_image_at(image, self.across.origin, self.down.origin),
        .target = fv_image_at(&target, columns.first, rows.first),
        .source_stride = (size_t)image->width * 3,
        .target_stride = (size_t)target.width * 3,
        .width = columns.count,
        .height = rows.count,
    };
    return resize(&self, whole, pool, scratch, error);
}
