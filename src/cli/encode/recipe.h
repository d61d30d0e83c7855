#ifndef FV_CLI_ENCODE_RECIPE_H
#define FV_CLI_ENCODE_RECIPE_H

#include "cli/formats.h"

/* A hash of all but the picture that decides an output: the model's files, the settings, the format and the
 * release. The device is left out, so a run may go on elsewhere. The model is checked, and fetched if need
 * be, but its weights are not read. */
fovea_status fv_recipe_of(const char *model_name, const fovea_settings *settings, fv_format format,
                          uint64_t *recipe, fovea_error *error);

#endif
