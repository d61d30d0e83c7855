/* Preprocessing of models that see every picture at one size. */
#ifndef FV_FAMILY_FIXED_SIZE_H
#define FV_FAMILY_FIXED_SIZE_H

#include "family/builder.h"

/* The defaults of one of transformers' image processors, for what preprocessor_config.json leaves out. */
typedef struct fv_processor_defaults {
    int size;
    bool size_is_shortest_edge; /* otherwise a bare number means a square */
    int crop_size;              /* 0 for no crop */
    fv_filter filter;
} fv_processor_defaults;

fv_filter fv_read_filter(fv_builder *builder, fv_filter fallback);
fv_fixed_size fv_read_fixed_size(fv_builder *builder, const fv_processor_defaults *defaults);
/* Sets the tower's limits, once its size, merge, class token and output are known. */
void fv_fixed_size_limits(fv_builder *builder, fv_tower *tower);

fv_placement fv_fixed_size_place(const fv_tower *tower, int width, int height);

#endif
