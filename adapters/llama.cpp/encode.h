#ifndef FV_MTMD_ENCODE_H
#define FV_MTMD_ENCODE_H

#include "chunk.h"

/* The rows of one chunk, which the caller frees. Any thread may call it. Logs a failure. */
float *fv_rows_of(mtmd_context *context, const mtmd_image_tokens *image);

#endif
