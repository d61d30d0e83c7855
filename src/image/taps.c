/* The order of the floating-point operations here decides the last bit of a weight, and so Pillow's pixels.
 */
#include "image/taps.h"

#include <math.h>
#include <string.h>

#include "base/arith.h"

static double triangle(double x) {
    x = fabs(x);
    return x < 1 ? 1 - x : 0;
}

/* Keys' cubic with a = -0.5. */
static double cubic(double x) {
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*at)(double x);
    double radius;
} filters[] = {
    [FV_FILTER_BILINEAR] = {triangle, 1},
    [FV_FILTER_BICUBIC] = {cubic, 2},
    [FV_FILTER_LANCZOS] = {lanczos, 3},
};

static double scale(const fv_taps *taps) {
    return (double)taps->source_size / taps->scaled_size;
}

/* Shrinking widens the filter, which is what antialiases. */
static double widening(const fv_taps *taps) {
    return fmax(scale(taps), 1);
}

static double radius(const fv_taps *taps) {
    return filters[taps->filter].radius * widening(taps);
}

static double centre(const fv_taps *taps, int output) {
    return (taps->begin + output + 0.5) * scale(taps);
}

/* Counted from the picture's edge. */
static fv_window source_window(const fv_taps *taps, int output) {
    const int first = FV_MAX((int)(centre(taps, output) - radius(taps) + 0.5), 0);
    const int end = FV_MIN((int)(centre(taps, output) + radius(taps) + 0.5), taps->source_size);
    return (fv_window){first, end - first};
}

fv_taps fv_taps_plan(fv_filter filter, int source_size, int scaled_size, int begin, int count) {
    fv_taps taps = {.filter = filter,
                    .source_size = source_size,
                    .scaled_size = scaled_size,
                    .begin = begin,
                    .count = count,
                    .origin = begin,
                    .span = count};
    if (fv_taps_resize(&taps)) {
        const fv_window last = source_window(&taps, count - 1);
        taps.origin = source_window(&taps, 0).first;
        taps.span = last.first + last.count - taps.origin;
        taps.stride = (int)ceil(radius(&taps)) * 2 + 2;
    }
    return taps;
}

size_t fv_taps_table_size(const fv_taps *taps) {
    const size_t one =
        sizeof(fv_window) + taps->stride * sizeof(int32_t) + taps->stride / 2 * sizeof(fv_tap_pair);
    return taps->count * one;
}

void fv_taps_use_memory(fv_taps *taps, void *memory) {
    taps->windows = memory;
    taps->weights = (int32_t *)(taps->windows + taps->count);
    taps->pairs = (fv_tap_pair *)(taps->weights + (size_t)taps->count * taps->stride);
}

static void fill_weights(const fv_taps *taps, int output, fv_window window, double *exact, int32_t *weights) {
    const double middle = centre(taps, output), narrowing = 1 / widening(taps);
    double total = 0;
    for (int i = 0; i < window.count; i++) {
        exact[i] = filters[taps->filter].at((window.first + i - middle + 0.5) * narrowing);
        total += exact[i];
    }
    for (int i = 0; i < window.count; i++) {
        const double weight = exact[i] / total * (1 << FV_TAP_BITS);
        weights[i] = (int32_t)(weight + copysign(0.5, weight));
    }
}

static void split_weights(const int32_t *weights, fv_window window, fv_tap_pair *pairs) {
    memset(pairs, 0, fv_window_pairs(window) * sizeof(*pairs));
    for (int i = 0; i < window.count; i++) {
        const int slot = window.first % 2 + i;
        const int16_t low = (int16_t)weights[i];
        pairs[slot / 2].low[slot % 2] = low;
        pairs[slot / 2].high[slot % 2] = (int16_t)((weights[i] - low) / 65536);
    }
}

void fv_taps_fill(const fv_taps *taps, int begin, int end, double *work) {
    for (int output = begin; output < end; output++) {
        const size_t at = (size_t)output * taps->stride;
        fv_window window = source_window(taps, output);
        fill_weights(taps, output, window, work, taps->weights + at);
        window.first -= taps->origin;
        taps->windows[output] = window;
        split_weights(taps->weights + at, window, taps->pairs + at / 2);
    }
}
