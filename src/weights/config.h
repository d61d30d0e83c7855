/* JSON files as Python and Windows editors write them. */
#ifndef FV_WEIGHTS_CONFIG_H
#define FV_WEIGHTS_CONFIG_H

#include <jansson.h>

#include "base/error.h"

/* Reads the object in FOLDER/NAME. A byte-order mark is skipped; NaN, Infinity and integers beyond 64 bits
 * become null. Messages start with `name`. */
fovea_status fv_config_load(const char *folder, const char *name, json_t **object, fovea_error *error);

#endif
