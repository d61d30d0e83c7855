/* The encoder's insides: encoder.c opens and closes it, and passes.c runs pictures through it. */
#ifndef FV_API_ENCODER_H
#define FV_API_ENCODER_H

#include "api/handles.h"
#include "api/stager.h"

enum { FV_STAGE_RESIZE, FV_STAGE_TOWER, FV_FIXED_STAGES };

struct fovea_encoder {
    fovea_model *model;
    fv_pool *pool;
    fv_runner *runner;
    fv_launched launched;
    fv_stager *stager;
    int pass_rows; /* the patch rows that several pictures may fill */
    fv_member members[FV_MAX_PASS_PICTURES];
    struct fv_kept_rows *kept; /* of the last call */
    double *step_milliseconds; /* NULL unless profiling */
    fovea_stage *stages;
    size_t stage_count;
};

void fv_drop_kept_rows(fovea_encoder *encoder);

#endif
