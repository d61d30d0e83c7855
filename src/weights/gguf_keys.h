/* GGUF's typed key-value pairs, as JSON. */
#ifndef FV_WEIGHTS_GGUF_KEYS_H
#define FV_WEIGHTS_GGUF_KEYS_H

#include <jansson.h>

#include "weights/cursor.h"

/* Adds `count` pairs to `config`. Null stands for what is not kept: long or nested arrays, long strings, and
 * numbers that are not finite. */
fovea_status fv_gguf_read_keys(fv_cursor *cursor, uint64_t count, json_t *config);
/* A key or a tensor's name, as a JSON string. */
fovea_status fv_gguf_read_name(fv_cursor *cursor, json_t **name);

#endif
