#include "cli/vllm.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/json.h"
#include "cli/npy.h"
#include "cli/output.h"
#include "cli/report.h"

static bool is_qwen(const fovea_model_info *model) {
    return strncmp(model->family, "qwen", strlen("qwen")) == 0;
}

fovea_status fv_check_vllm(const fovea_model_info *model, const fovea_settings *settings,
                           fovea_error *error) {
    if (!is_qwen(model) && strcmp(model->family, "mlp") != 0)
        return FV_MISUSE(error, "vLLM takes embeddings for Qwen and LLaVA models, not for %s", model->family);
    if (settings->normalize)
        return FV_MISUSE(error, "vLLM needs the rows as they are, so no --normalize");
    return settings->pool == FOVEA_POOL_NONE ? FOVEA_OK
                                             : FV_MISUSE(error, "vLLM needs all rows, so no --pool");
}

static unsigned byte_of(const fv_npy_header *header, const unsigned char *values, size_t size, size_t at) {
    if (at < sizeof *header)
        return (unsigned char)header->bytes[at];
    return at - sizeof *header < size ? values[at - sizeof *header] : 0;
}

/* A .npy file in base64. NULL when memory runs out. */
static json_t *array_text(fv_npy_header header, const void *values, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const size_t bytes = sizeof header + size, groups = fv_ceil_div(bytes, 3);
    char *text = malloc(4 * groups);
    if (!text)
        return NULL;
    for (size_t group = 0; group < groups; group++) {
        unsigned bits = 0;
        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | byte_of(&header, values, size, 3 * group + i);
        for (size_t i = 0; i < 4; i++)
            text[4 * group + i] = digits[bits >> (18 - 6 * i) & 63];
    }
    const size_t missing = 3 * groups - bytes;
    memset(text + 4 * groups - missing, '=', missing);
    json_t *string = json_stringn_nocheck(text, 4 * groups);
    free(text);
    return string;
}

fovea_status fv_write_vllm(const char *path, const fovea_model_info *model, const fovea_rows *rows,
                           fovea_error *error) {
    const fovea_grid *grid = &rows->grid;
    json_t *embeds = array_text(fv_npy_header_of("<f4", grid->tokens, grid->row_width), rows->values,
                                (size_t)grid->tokens * grid->row_width * sizeof(float));
    if (is_qwen(model)) {
        const int64_t patches[] = {1, grid->pixel_height / model->patch_size,
                                   grid->pixel_width / model->patch_size};
        embeds =
            json_pack("{so so}", "image_embeds", embeds, "image_grid_thw",
                      array_text(fv_npy_header_of("<i8", FV_COUNT(patches), 0), patches, sizeof patches));
    }
    json_t *part = json_pack("{ss so}", "type", "image_embeds", "image_embeds", embeds);
    char *text = fv_json_dump(part, JSON_COMPACT);
    json_decref(part);
    if (!text)
        return FV_NO_MEMORY(error, "the request's JSON");
    const fv_piece pieces[] = {{text, strlen(text)}, {"\n", 1}};
    const fovea_status status = fv_output_write(path, pieces, FV_COUNT(pieces), error);
    free(text);
    return status;
}
