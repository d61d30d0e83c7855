#include "cli/formats.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "cli/npy.h"
#include "cli/output.h"
#include "cli/vllm.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

#define SVE_MAGIC 0x31455653
#define HEADER_ALIGNMENT 64 /* readers that map the file get aligned rows */

static const char *const names[FV_FORMAT_UNKNOWN] = {"sve", "npy", "safetensors", "vllm"};

const char *fv_format_extension(fv_format format) {
    return format == FV_FORMAT_VLLM ? "json" : names[format];
}

fv_format fv_format_by_name(const char *name) {
    fv_format format = 0;
    while (format < FV_FORMAT_UNKNOWN && strcasecmp(name, names[format]) != 0)
        format++;
    return format;
}

fovea_grid fv_sve_grid(const fovea_grid *grid) {
    fovea_grid stored = *grid;
    if (grid->leading) {
        stored.columns = grid->tokens;
        stored.rows = 1;
        stored.leading = 0;
    }
    return stored;
}

static fv_piece values_of(const fovea_rows *rows) {
    return (fv_piece){rows->values, (size_t)rows->grid.tokens * (size_t)rows->grid.row_width * sizeof(float)};
}

static fovea_status write_sve(const char *path, const fovea_rows *rows, fovea_error *error) {
    const fovea_grid grid = fv_sve_grid(&rows->grid);
    const int32_t header[] = {SVE_MAGIC, grid.tokens, grid.columns, grid.rows, grid.row_width};
    const fv_piece pieces[] = {{header, sizeof header}, values_of(rows)};
    return fv_output_write(path, pieces, FV_COUNT(pieces), error);
}

static fovea_status write_npy(const char *path, const fovea_rows *rows, fovea_error *error) {
    const fv_npy_header header = fv_npy_header_of("<f4", rows->grid.tokens, rows->grid.row_width);
    const fv_piece pieces[] = {{&header, sizeof header}, values_of(rows)};
    return fv_output_write(path, pieces, FV_COUNT(pieces), error);
}

static json_t *safetensors_metadata(const char *family, const fovea_grid *grid) {
    json_t *leading = json_sprintf("%d", grid->leading);
    if (!grid->tile_tokens)
        return json_pack("{ss so}", "family", family, "leading_tokens", leading);
    return json_pack("{ss so so so so}", "family", family, "leading_tokens", leading, "tile_columns",
                     json_sprintf("%d", grid->tile_columns), "tile_rows", json_sprintf("%d", grid->tile_rows),
                     "tile_tokens", json_sprintf("%d", grid->tile_tokens));
}

static json_t *safetensors_header(const char *family, const fovea_rows *rows) {
    const json_int_t start = 0, middle = (json_int_t)values_of(rows).size;
    const json_int_t end = middle + 2 * (json_int_t)sizeof(int32_t);
    json_t *metadata = safetensors_metadata(family, &rows->grid);
    json_t *embeddings = json_pack("{ss s[ii] s[II]}", "dtype", "F32", "shape", rows->grid.tokens,
                                   rows->grid.row_width, "data_offsets", start, middle);
    json_t *grid = json_pack("{ss s[i] s[II]}", "dtype", "I32", "shape", 2, "data_offsets", middle, end);
    return json_pack("{so so so}", "__metadata__", metadata, "embeddings", embeddings, "grid", grid);
}

static fovea_status write_safetensors(const char *path, const char *family, const fovea_rows *rows,
                                      fovea_error *error) {
    char text[8 * HEADER_ALIGNMENT - sizeof(uint64_t)];
    memset(text, ' ', sizeof text);
    json_t *header = safetensors_header(family, rows);
    const size_t length = header ? json_dumpb(header, text, sizeof text, JSON_COMPACT) : 0;
    json_decref(header);
    if (length == 0 || length > sizeof text)
        return FV_NO_MEMORY(error, "the safetensors header");
    const uint64_t padded = fv_round_up(sizeof(uint64_t) + length, HEADER_ALIGNMENT) - sizeof(uint64_t);
    const int32_t grid[] = {rows->grid.rows, rows->grid.columns};
    const fv_piece pieces[] = {
        {&padded, sizeof padded}, {text, padded}, values_of(rows), {grid, sizeof grid}};
    return fv_output_write(path, pieces, FV_COUNT(pieces), error);
}

fovea_status fv_write_rows(const char *path, fv_format format, const fovea_encoder *encoder,
                           const fovea_rows *rows, fovea_error *error) {
    if (format == FV_FORMAT_SVE)
        return write_sve(path, rows, error);
    if (format == FV_FORMAT_NPY)
        return write_npy(path, rows, error);
    const fovea_model_info *model = fovea_model_describe(fovea_encoder_model(encoder));
    if (format == FV_FORMAT_VLLM)
        return fv_write_vllm(path, model, rows, error);
    return write_safetensors(path, model->family, rows, error);
}
