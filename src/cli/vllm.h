/* The `image_embeds` content part of a request to vLLM. */
#ifndef FV_CLI_VLLM_H
#define FV_CLI_VLLM_H

#include "fovea.h"

/* FOVEA_ERROR_ARGUMENT unless vLLM takes such rows. */
fovea_status fv_check_vllm(const fovea_model_info *model, const fovea_settings *settings, fovea_error *error);
fovea_status fv_write_vllm(const char *path, const fovea_model_info *model, const fovea_rows *rows,
                           fovea_error *error);

#endif
