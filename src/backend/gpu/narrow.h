/* A row of weights to float16. */
#ifndef FV_GPU_NARROW_H
#define FV_GPU_NARROW_H

#include <stddef.h>
#include <stdint.h>

/* `count` is a multiple of 32. */
typedef struct fv_narrower {
    float (*norm)(const float *values, size_t count);
    void (*narrow)(const float *values, size_t count, float factor, uint16_t *halves);
} fv_narrower;

const fv_narrower *fv_best_narrower(void);

#endif
