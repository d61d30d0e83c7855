/* Times one picture from file to file, stage by stage. */
#ifndef FV_CLI_MEASURE_H
#define FV_CLI_MEASURE_H

#include <stdbool.h>

#include "fovea.h"

#define FV_MAX_RUNS 1000
#define FV_MAX_STAGES 48

typedef struct fv_measured_stage {
    char name[64];
    bool in_tower;       /* a part of the stage "tower" */
    double milliseconds; /* the median */
    double flop;
    double samples[FV_MAX_RUNS];
} fv_measured_stage;

/* Large: keep it off the stack. */
typedef struct fv_measurement {
    int width, height; /* of the picture */
    fovea_grid grid;
    size_t stage_count;
    fv_measured_stage stages[FV_MAX_STAGES]; /* decode, resize, tower and its parts, write, total */
} fv_measurement;

/* One run to warm up, then `runs` timed ones. Without a `path` the picture is seeded noise, of the size that
 * has `tokens` cells of 32 by 32 pixels. */
fovea_status fv_measure(fovea_encoder *encoder, const char *path, int tokens, int runs,
                        fv_measurement *result, fovea_error *error);

#endif
