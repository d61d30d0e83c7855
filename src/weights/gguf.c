/* GGUF: "GGUF", version, tensor count, key count, the keys, the tensor table, padding, the data. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "weights/formats.h"
#include "weights/gguf_keys.h"

enum { DEFAULT_ALIGNMENT = 32, LEAST_TENSOR_ENTRY = 24 };

/* By ggml's type number. */
static const fv_storage storages[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},
};

bool fv_gguf_recognise(const fv_weight_file *file) {
    return memcmp(file->head, "GGUF", 4) == 0;
}

static fovea_status check_version(fv_cursor *cursor) {
    uint64_t version;
    FV_TRY(fv_cursor_skip(cursor, 4, 1));
    FV_TRY(fv_cursor_number(cursor, 4, &version));
    if (version != 0 && version % (1 << 24) == 0)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL,
                       "this GGUF file is big-endian; use a little-endian one");
    if (version != 2 && version != 3)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL,
                       "GGUF version %" PRIu64 " is not supported, only 2 and 3", version);
    return FOVEA_OK;
}

static fovea_status find_alignment(const json_t *config, uint64_t *alignment, fovea_error *error) {
    const json_t *value = json_object_get(config, "general.alignment");
    *alignment = value ? (uint64_t)json_integer_value(value) : DEFAULT_ALIGNMENT;
    if (*alignment == 0 || *alignment > UINT32_MAX || (*alignment & (*alignment - 1)) != 0)
        return FV_FAIL(error, FOVEA_ERROR_MODEL, "general.alignment is not a 32-bit power of two");
    return FOVEA_OK;
}

static fovea_status read_shape(fv_cursor *cursor, fv_tensor *tensor) {
    uint64_t rank;
    FV_TRY(fv_cursor_number(cursor, 4, &rank));
    if (rank > FV_MAX_RANK)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "tensor %s has %" PRIu64 " dimensions", tensor->name,
                       rank);
    tensor->rank = (int)rank;
    for (int i = tensor->rank - 1; i >= 0; i--) /* GGUF gives the contiguous index first */
        FV_TRY(fv_cursor_read(cursor, &tensor->shape[i], sizeof tensor->shape[i]));
    return FOVEA_OK;
}

static fovea_status read_entry(fv_cursor *cursor, const char *name, uint64_t alignment, fv_catalog *catalog) {
    fv_tensor tensor = {.name = name};
    uint64_t type;
    FV_TRY(read_shape(cursor, &tensor));
    FV_TRY(fv_cursor_number(cursor, 4, &type));
    FV_TRY(fv_cursor_number(cursor, 8, &tensor.offset));
    if (tensor.offset % alignment != 0)
        return FV_FAIL(cursor->error, FOVEA_ERROR_MODEL, "tensor %s is not aligned to %" PRIu64 " bytes",
                       name, alignment);
    if (type < FV_COUNT(storages) && storages[type].name)
        return fv_catalog_add(catalog, &tensor, &storages[type], cursor->error);
    char label[32];
    snprintf(label, sizeof label, "GGML_%" PRIu64, type);
    return fv_catalog_add(catalog, &tensor, &(fv_storage){.name = label}, cursor->error);
}

fovea_status fv_gguf_read(const fv_weight_file *file, fv_catalog *catalog, json_t *config,
                          fovea_error *error) {
    fv_cursor cursor = {.file = file, .error = error};
    uint64_t tensor_count, key_count, alignment;
    FV_TRY(check_version(&cursor));
    FV_TRY(fv_cursor_number(&cursor, 8, &tensor_count));
    FV_TRY(fv_cursor_number(&cursor, 8, &key_count));
    FV_TRY(fv_gguf_read_keys(&cursor, key_count, config));
    FV_TRY(find_alignment(config, &alignment, error));
    FV_TRY(fv_cursor_expect(&cursor, tensor_count, LEAST_TENSOR_ENTRY));
    const size_t first = catalog->count;
    for (uint64_t i = 0; i < tensor_count; i++) {
        json_t *name;
        FV_TRY(fv_gguf_read_name(&cursor, &name));
        const fovea_status status = read_entry(&cursor, json_string_value(name), alignment, catalog);
        json_decref(name);
        FV_TRY(status);
    }
    return fv_catalog_place(catalog, first, file, fv_round_up(cursor.position, alignment), error);
}
