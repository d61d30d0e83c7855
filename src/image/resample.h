/* The two passes of a resize. Every kernel gives the same bytes and touches none outside its rows. */
#ifndef FV_IMAGE_RESAMPLE_H
#define FV_IMAGE_RESAMPLE_H

#include "image/taps.h"

typedef struct fv_pass {
    const fv_taps *taps;
    const uint8_t *source; /* at the taps' origin */
    uint8_t *target;
    size_t source_stride, target_stride;
    int width, height; /* of the target */
} fv_pass;

/* Writes target rows [begin, end). `work` is the thread's own, aligned to a cache line. */
typedef void fv_resample_rows(const fv_pass *pass, int begin, int end, void *work);

typedef struct fv_resampler {
    fv_resample_rows *horizontal, *vertical;
    size_t (*horizontal_work_size)(const fv_taps *taps); /* NULL: none */
} fv_resampler;

extern const fv_resampler fv_resampler_portable, fv_resampler_avx2;

#endif
