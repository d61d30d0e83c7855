#ifndef FV_CLI_ENCODE_MODEL_HASH_H
#define FV_CLI_ENCODE_MODEL_HASH_H

#include "fovea.h"

/* Changes with any file that the model is read from, however it was named, and with no other. */
uint64_t fv_model_hash(const fovea_model *model);

#endif
