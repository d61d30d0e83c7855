/* The readers of single weight files. Each adds the file's tensors to a catalog. */
#ifndef FV_WEIGHTS_FORMATS_H
#define FV_WEIGHTS_FORMATS_H

#include <jansson.h>
#include <stdbool.h>

#include "weights/catalog.h"

bool fv_gguf_recognise(const fv_weight_file *file);
/* Also adds the file's keys to the object `config`. */
fovea_status fv_gguf_read(const fv_weight_file *file, fv_catalog *catalog, json_t *config,
                          fovea_error *error);

bool fv_safetensors_recognise(const fv_weight_file *file);
fovea_status fv_safetensors_read(const fv_weight_file *file, fv_catalog *catalog, fovea_error *error);

#endif
