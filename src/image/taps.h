/* The filter weights of one axis of a resize, rounded as Pillow rounds them. */
#ifndef FV_IMAGE_TAPS_H
#define FV_IMAGE_TAPS_H

#include "image/image.h"

/* A sample is (FV_TAP_HALF + the sum of weight * source) >> FV_TAP_BITS, clamped to a byte. */
#define FV_TAP_BITS 22
#define FV_TAP_HALF (1 << (FV_TAP_BITS - 1))

typedef struct fv_window {
    int first, count; /* source samples; neither end ever moves back from one output to the next */
} fv_window;

/* The weights of source samples 2n and 2n + 1 for 16-bit multipliers: weight = high * 65536 + low. */
typedef struct fv_tap_pair {
    int16_t low[2], high[2];
} fv_tap_pair;

typedef struct fv_taps {
    fv_filter filter;
    int source_size, scaled_size;
    int begin, count; /* the outputs that are wanted */
    int origin, span; /* the source samples that they read; windows count from `origin` */
    int stride;       /* even, and longer than any window by at least one */

    fv_window *windows; /* [count] */
    int32_t *weights;   /* [count, stride], from the window's first sample */
    fv_tap_pair *pairs; /* [count, stride / 2], from the pair that holds it; 0 outside the window */
} fv_taps;

/* Everything but the tables. An axis that keeps its size has none, and reads just what is wanted. */
fv_taps fv_taps_plan(fv_filter filter, int source_size, int scaled_size, int begin, int count);
size_t fv_taps_table_size(const fv_taps *taps);
void fv_taps_use_memory(fv_taps *taps, void *memory);
/* Fills the tables for outputs [begin, end) of the `count`. `work` holds `stride` values. */
void fv_taps_fill(const fv_taps *taps, int begin, int end, double *work);

static inline bool fv_taps_resize(const fv_taps *taps) {
    return taps->source_size != taps->scaled_size;
}

static inline int fv_window_pairs(fv_window window) {
    return (window.first % 2 + window.count + 1) / 2;
}

#endif
