#include "cli/measure.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "cli/formats.h"

#define CELL_PIXELS 32
#define MOST_ELONGATED 4

typedef struct source {
    const char *path;
    uint8_t *pixels;
    int width, height;
} source;

/* The squarest grid of exactly `tokens` cells: 20x15 for 300, 32x24 for 768, 64x64 for 4096. Where that is
 * a thin strip, a square one of slightly fewer cells. */
static void choose_size(int tokens, source *picture) {
    int side = 1;
    while ((side + 1) * (side + 1) <= tokens)
        side++;
    int rows = side;
    while (tokens % rows)
        rows--;
    if (tokens / rows > MOST_ELONGATED * rows)
        rows = side;
    picture->width = tokens / rows * CELL_PIXELS;
    picture->height = rows * CELL_PIXELS;
}

static fovea_status make_noise(int tokens, source *picture, fovea_error *error) {
    choose_size(tokens, picture);
    const size_t size = (size_t)picture->width * (size_t)picture->height * 3;
    picture->pixels = malloc(size);
    if (!picture->pixels)
        return FV_NO_MEMORY(error, "the synthetic picture");
    uint32_t state = 1;
    for (size_t i = 0; i < size; i++) {
        state = state * 1664525U + 1013904223U;
        picture->pixels[i] = (uint8_t)(state >> 24);
    }
    return FOVEA_OK;
}

static fovea_status decode(const source *from, fovea_picture **picture, fovea_error *error) {
    if (from->path)
        return fovea_picture_from_file(from->path, picture, error);
    return fovea_picture_from_pixels(from->pixels, from->width, from->height, 3, 0, picture, error);
}

/* The folder lives for this one write, so that an interrupted benchmark leaves nothing behind. */
static fovea_status time_write(const fovea_encoder *encoder, const fovea_rows *rows, double *milliseconds,
                               fovea_error *error) {
    const char *variable = getenv("TMPDIR");
    const char *parent = variable && variable[0] ? variable : "/tmp";
    char folder[PATH_MAX], path[PATH_MAX + 16];
    snprintf(folder, sizeof folder, "%s/fovea-bench-XXXXXX", parent);
    if (!mkdtemp(folder))
        return FV_FAIL(error, FOVEA_ERROR_FILE, "cannot write in %s: %s", parent, strerror(errno));
    snprintf(path, sizeof path, "%s/rows.sve", folder);
    const double began = fv_milliseconds();
    const fovea_status status = fv_write_rows(path, FV_FORMAT_SVE, encoder, rows, error);
    *milliseconds = fv_milliseconds() - began;
    unlink(path);
    rmdir(folder);
    if (status != FOVEA_OK)
        return FV_FAIL(error, status, "cannot write in %s: %s", parent, error->message);
    return FOVEA_OK;
}

static void record(fv_measurement *result, int run, fovea_stage timed, bool in_tower) {
    fv_measured_stage *stage = &result->stages[result->stage_count++];
    snprintf(stage->name, sizeof stage->name, "%s", timed.name);
    stage->in_tower = in_tower;
    stage->flop = timed.flop;
    stage->samples[run] = timed.milliseconds;
}

static fovea_status run_once(fovea_encoder *encoder, const source *from, int run, fv_measurement *result,
                             fovea_error *error) {
    const double began = fv_milliseconds();
    fovea_picture *picture = NULL;
    FV_TRY(decode(from, &picture, error));
    const double decoded = fv_milliseconds();
    result->width = fovea_picture_width(picture);
    result->height = fovea_picture_height(picture);
    fovea_rows rows;
    const fovea_status status = fovea_encode(encoder, picture, &rows, error);
    fovea_picture_close(picture);
    FV_TRY(status);
    const double encoded = fv_milliseconds();
    double writing = 0;
    FV_TRY(time_write(encoder, &rows, &writing, error));

    result->grid = rows.grid;
    result->stage_count = 0;
    record(result, run, (fovea_stage){"decode", decoded - began, 0}, false);
    const fovea_stage *stages = NULL;
    const size_t count = fovea_encoder_stages(encoder, &stages);
    for (size_t i = 0; i < count && result->stage_count < FV_MAX_STAGES - 2; i++)
        record(result, run, stages[i], i >= 2); /* "resize" and "tower" come first */
    record(result, run, (fovea_stage){"write", writing, 0}, false);
    record(result, run, (fovea_stage){"total", encoded - began + writing, 0}, false);
    return FOVEA_OK;
}

static int compare_doubles(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

static double median(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, compare_doubles);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

fovea_status fv_measure(fovea_encoder *encoder, const char *path, int tokens, int runs,
                        fv_measurement *result, fovea_error *error) {
    source from = {.path = path};
    if (!path)
        FV_TRY(make_noise(tokens, &from, error));
    fovea_status status = run_once(encoder, &from, 0, result, error); /* overwritten by the first timed run */
    for (int run = 0; status == FOVEA_OK && run < runs; run++)
        status = run_once(encoder, &from, run, result, error);
    free(from.pixels);
    for (size_t i = 0; status == FOVEA_OK && i < result->stage_count; i++)
        result->stages[i].milliseconds = median(result->stages[i].samples, runs);
    return status;
}
