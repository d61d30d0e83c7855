/* What to tell llama.cpp's memory fitting, before either model is loaded. */
#ifndef FV_MTMD_FOOTPRINT_H
#define FV_MTMD_FOOTPRINT_H

#include <mtmd.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_footprint {
    ggml_backend_dev_t device; /* NULL if the model cannot be used */
    size_t bytes;
    int max_tokens; /* of one chunk */
    bool non_causal;
} fv_footprint;

fv_footprint fv_footprint_of(const char *model_name, const struct mtmd_context_params *params);

#ifdef __cplusplus
}
#endif

#endif
