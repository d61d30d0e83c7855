/* Towers of a fixed size whose first row is a class token: their start, and their jobs. */
#ifndef FV_FAMILY_CLASS_TOKEN_H
#define FV_FAMILY_CLASS_TOKEN_H

#include "family/layers.h"

/* `projection` takes the values of a patches step. `token` and `positions` are whole tensor names. Returns
 * the residual. */
int fv_add_class_embedding(fv_builder *builder, fv_linear_step projection, const char *token,
                           const char *positions, fv_tower *tower);

/* Where the grid differs from the position table's, the table is resampled. */
fovea_status fv_class_token_lay_out(const fv_tower *tower, fv_job *job, fovea_error *error);

#endif
