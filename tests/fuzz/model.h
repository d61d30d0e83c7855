/* What must hold of any model that opens. */
#ifndef TESTS_FUZZ_MODEL_H
#define TESTS_FUZZ_MODEL_H

#include "api/handles.h"
#include "fuzz.h"

/* How a model is used. */
typedef struct fuzz_use {
    fovea_settings settings;
    int width, height;
    bool has_sound_weights; /* so only a setting could make a constant infinite */
} fuzz_use;

/* From the first 8 bytes: fit, pooling, the most and least tokens, and a picture's width and height. */
fuzz_use fuzz_take_use(fuzz_bytes *input);

/* Opens the model, and checks its plan and the grids and jobs of some pictures. */
void fuzz_check_model(const char *path, const fuzz_use *use);
/* Opens the weights alone and reads each tensor. None may lie in the file `outside`, which may be NULL. */
void fuzz_check_tensors(const char *path, const char *outside);

/* What backends take on trust: the first for any picture, the second for one. */
void fuzz_check_plan(const fv_plan *plan, bool has_sound_weights);
void fuzz_check_job(const fv_plan *plan, const fv_job *job);

#endif
