/* Pictures that are encoded in one pass and then written side by side. */
#ifndef FV_CLI_ENCODE_GROUP_H
#define FV_CLI_ENCODE_GROUP_H

#include <stdio.h>

#include "base/pool.h"
#include "cli/encode/queue.h"
#include "cli/encode/targets.h"

/* What became of one picture. */
typedef struct fv_outcome {
    enum {
        FV_WRITTEN,
        FV_BAD_PICTURE,
        FV_NOT_WRITTEN,
        FV_DEVICE_FAULT, /* the device failed on it, but came back */
        FV_ENCODER_LOST
    } kind;
    const fovea_error *error;
    fovea_grid grid;
    double milliseconds;
    FILE *stream;     /* for its line */
    fv_record record; /* in a data set */
    char output[PATH_MAX];
} fv_outcome;

typedef struct fv_group {
    const fv_inputs *inputs;
    const fv_targets *targets;
    fovea_encoder *encoder;
    fv_pool *writers;
    bool has_peers; /* other encoders */
    int count;
    fv_decoded decoded[FV_LARGEST_GROUP];
    fovea_rows rows[FV_LARGEST_GROUP];
    fovea_error errors[FV_LARGEST_GROUP]; /* of encoding, or with rows, of writing */
    fv_outcome outcomes[FV_LARGEST_GROUP];
} fv_group;

/* From `decoded` to files and `outcomes`. */
void fv_group_encode(fv_group *group);

#endif
