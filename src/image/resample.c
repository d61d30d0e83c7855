#include "image/resample.h"

#include "base/arith.h"

#define COLUMNS 256

static uint8_t to_byte(int32_t sum) {
    const int32_t value = sum >> FV_TAP_BITS;
    return (uint8_t)FV_MIN(FV_MAX(value, 0), 255);
}

static void horizontal_row(const fv_taps *taps, const uint8_t *source, uint8_t *target) {
    for (int x = 0; x < taps->count; x++, target += 3) {
        const fv_window window = taps->windows[x];
        const int32_t *weights = taps->weights + (size_t)x * taps->stride;
        const uint8_t *pixel = source + (size_t)window.first * 3;
        int32_t red = FV_TAP_HALF, green = FV_TAP_HALF, blue = FV_TAP_HALF;
        for (int i = 0; i < window.count; i++, pixel += 3) {
            red += pixel[0] * weights[i];
            green += pixel[1] * weights[i];
            blue += pixel[2] * weights[i];
        }
        target[0] = to_byte(red);
        target[1] = to_byte(green);
        target[2] = to_byte(blue);
    }
}

static void horizontal(const fv_pass *pass, int begin, int end, void *work) {
    (void)work;
    for (int y = begin; y < end; y++)
        horizontal_row(pass->taps, pass->source + y * pass->source_stride,
                       pass->target + y * pass->target_stride);
}

/* The inner loops run along rows, so that the compiler vectorises them. */
static void vertical_columns(const fv_pass *pass, int y, size_t left, size_t count) {
    const fv_window window = pass->taps->windows[y];
    const int32_t *weights = pass->taps->weights + (size_t)y * pass->taps->stride;
    int32_t sums[COLUMNS];
    for (size_t x = 0; x < count; x++)
        sums[x] = FV_TAP_HALF;
    for (int i = 0; i < window.count; i++) {
        const uint8_t *source = pass->source + (window.first + i) * pass->source_stride + left;
        for (size_t x = 0; x < count; x++)
            sums[x] += source[x] * weights[i];
    }
    uint8_t *target = pass->target + y * pass->target_stride + left;
    for (size_t x = 0; x < count; x++)
        target[x] = to_byte(sums[x]);
}

static void vertical(const fv_pass *pass, int begin, int end, void *work) {
    (void)work;
    const size_t size = (size_t)pass->width * 3;
    for (int y = begin; y < end; y++)
        for (size_t left = 0; left < size; left += COLUMNS)
            vertical_columns(pass, y, left, FV_MIN(COLUMNS, size - left));
}

const fv_resampler fv_resampler_portable = {horizontal, vertical, NULL};
