/* The file formats of embedding rows. */
#ifndef FV_CLI_FORMATS_H
#define FV_CLI_FORMATS_H

#include "fovea.h"

typedef enum fv_format {
    FV_FORMAT_SVE,
    FV_FORMAT_NPY,
    FV_FORMAT_SAFETENSORS,
    FV_FORMAT_VLLM,
    FV_FORMAT_UNKNOWN
} fv_format;

/* A format's name is also an extension that selects it. */
const char *fv_format_extension(fv_format format);
fv_format fv_format_by_name(const char *name);

/* SVE1 requires tokens = columns * rows, so rows with a class token are stored as one line of cells. */
fovea_grid fv_sve_grid(const fovea_grid *grid);

/* Whole or not at all, as fv_output_write. */
fovea_status fv_write_rows(const char *path, fv_format format, const fovea_encoder *encoder,
                           const fovea_rows *rows, fovea_error *error);

#endif
