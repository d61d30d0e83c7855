/* Preprocessing of the Qwen kind: the canvas follows the picture's shape, in whole cells, within an area. */
#ifndef FV_FAMILY_ANY_SIZE_H
#define FV_FAMILY_ANY_SIZE_H

#include "family/builder.h"

/* Settles the area from the user's limits, else the checkpoint's, else the family's. The tower has its patch
 * size and merge. */
void fv_any_size_limits(fv_builder *builder, const fovea_settings *settings, int family_min_tokens,
                        int family_max_tokens, fv_tower *tower);

fv_placement fv_any_size_place(const fv_tower *tower, int width, int height);

/* Orders the patches cell by cell, so that the patches to join are neighbours, and works out their angles. */
fovea_status fv_any_size_lay_out(const fv_tower *tower, int taps, float rotary_base, fv_job *job,
                                 fovea_error *error);

#endif
