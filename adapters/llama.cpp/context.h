#ifndef FV_MTMD_CONTEXT_H
#define FV_MTMD_CONTEXT_H

#include "families.h"
#include "imports.h"

struct mtmd_context {
    fovea_encoder *encoder;
    const fv_prompt_style *style;
    const struct llama_vocab *vocabulary;
    char *marker;  /* stands for a picture in a prompt */
    uint64_t name; /* unlike its address, never that of a later context */
    size_t row_width;
    size_t batch_tokens;
    bool mrope, print_timings;
    float *output; /* of the last mtmd_encode */
};

/* Opens a model's description, and only one that a language model can read. Logs a failure. */
fovea_model *fv_open_description(const char *name, const fovea_settings *settings);

#endif
