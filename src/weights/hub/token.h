#ifndef FV_WEIGHTS_HUB_TOKEN_H
#define FV_WEIGHTS_HUB_TOKEN_H

#include "base/error.h"

#define FV_MAX_TOKEN 4096

/* Writes the Authorization header line for HF_TOKEN or the token file, or "" when there is no token. */
fovea_status fv_authorization(char *header, size_t size, fovea_error *error);

#endif
