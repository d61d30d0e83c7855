#include "family/class_token.h"

#include <math.h>

#include "base/arith.h"

#define POSITION_TAPS 16

/* The class token is an empty patch whose position row holds the token, less the bias that a patch gets. */
int fv_add_class_embedding(fv_builder *builder, fv_linear_step projection, const char *token,
                           const char *positions, fv_tower *tower) {
    const int width = tower->info.tower_width;
    const fv_gather_step gather =
        fv_take_positions(builder, positions, "", width, 1, POSITION_TAPS, &tower->position_side);
    const float *values = fv_take_values(builder, token, "", 1, width);
    for (int i = 0; i < width && !fv_failed(builder); i++)
        gather.table[i] += values[i] - projection.bias[i];
    tower->has_class_token = true;
    return fv_add_embedding(builder, tower->info.patch_size, projection, gather);
}

/* PyTorch's cubic, whose a is -0.75 where Pillow's is -0.5. */
static double cubic(double distance) {
    const double a = -0.75, d = fabs(distance);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

static int clamp_to_side(int index, int side) {
    return index < 0 ? 0 : FV_MIN(index, side - 1);
}

/* Centres aligned, edges repeated. On the table's own grid one tap is 1 and the others 0. */
static void position_taps(int side, int column, int columns, int row, int rows, fv_tap *taps) {
    const double x = (column + 0.5) * side / columns - 0.5, y = (row + 0.5) * side / rows - 0.5;
    for (int tap = 0; tap < POSITION_TAPS; tap++) {
        const int tap_x = (int)floor(x) - 1 + tap % 4, tap_y = (int)floor(y) - 1 + tap / 4;
        taps[tap].row = 1 + clamp_to_side(tap_y, side) * side + clamp_to_side(tap_x, side);
        taps[tap].weight = (float)(cubic(x - tap_x) * cubic(y - tap_y));
    }
}

fovea_status fv_class_token_lay_out(const fv_tower *tower, fv_job *job, fovea_error *error) {
    const int size = tower->info.patch_size, columns = job->canvas_width / size,
              rows = job->canvas_height / size;
    job->rows[FV_SPACE_PATCHES] = 1 + columns * rows;
    FV_TRY(fv_job_allocate(job, POSITION_TAPS, 0, error));
    job->patches[0].x = -1;
    job->taps[0].weight = 1;
    for (int i = 0; i < columns * rows; i++) {
        job->patches[1 + i] = (fv_patch){i % columns * size, i / columns * size};
        position_taps(tower->position_side, i % columns, columns, i / columns, rows,
                      job->taps + (1 + (size_t)i) * POSITION_TAPS);
    }
    return FOVEA_OK;
}
