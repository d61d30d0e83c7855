/* For the command, which hands fovea_encode_many one pass at a time so that no rows are copied. */
#ifndef FV_API_PASSES_H
#define FV_API_PASSES_H

#include "fovea.h"

/* The one FOVEA_ERROR_COMPUTE that is no failure of the device. */
#define FV_NOT_FINITE "the result is not finite; the model's weights may be damaged"

/* Pictures share a pass while their fv_rows_in_pass add up to no more than this. */
int fv_pass_rows(const fovea_encoder *encoder);
/* 0 for a picture that will be refused. */
int fv_rows_in_pass(const fovea_encoder *encoder, const fovea_picture *picture);

#endif
