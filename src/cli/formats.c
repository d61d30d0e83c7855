#include "cli/formats.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "cli/output.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

#define SVE_MAGIC 0x31455653
#define HEADER_ALIGNMENT 64 /* readers that map the file get aligned rows */

static const char *const names[FV_FORMAT_UNKNOWN] = {"sve", "npy", "safetensors"};

const char *fv_format_name(fv_format format) {
    return names[format];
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

/* Version 1.0: magic, version, the length of a Python literal, and that literal padded to a newline. */
static fovea_status write_npy(const char *path, const fovea_rows *rows, fovea_error *error) {
    enum { PREFIX = 10, LITERAL = 2 * HEADER_ALIGNMENT - PREFIX };
    static const uint8_t prefix[PREFIX] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, LITERAL, 0};
    char literal[LITERAL];
    const int length =
        snprintf(literal, sizeof literal, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }",
                 rows->grid.tokens, rows->grid.row_width);
    memset(literal + length, ' ', sizeof literal - (size_t)length);
    literal[LITERAL - 1] = '\n';
    const fv_piece pieces[] = {{prefix, sizeof prefix}, {literal, sizeof literal}, values_of(rows)};
    return fv_output_write(path, pieces, FV_COUNT(pieces), error);
}

static json_t *safetensors_header(const char *family, const fovea_rows *rows) {
    const json_int_t start = 0, middle = (json_int_t)values_of(rows).size;
    const json_int_t end = middle + 2 * (json_int_t)sizeof(int32_t);
    json_t *metadata =
        json_pack("{ss so}", "family", family, "leading_tokens", json_sprintf("%d", rows->grid.leading));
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
    return write_safetensors(path, fovea_model_describe(fovea_encoder_model(encoder))->family, rows, error);
}
