/* A chunk without its picture as bytes, for the server's saved slots. */
#include <stdlib.h>
#include <string.h>

#include "chunk.h"
#include "log.h"

#ifdef FV_HAS_mtmd_input_chunk_save

#define MAGIC 0x31435646 /* "FVC1" */

/* The id of a picture, with its terminator, or the tokens of a text follow. */
typedef struct header {
    uint32_t magic, is_image, on_grid, columns, rows;
} header;

int32_t mtmd_input_chunk_save(const mtmd_input_chunk *chunk, char *out_buf, size_t out_len,
                              size_t *expected_out_len) {
    const mtmd_image_tokens *image = &chunk->image;
    const header head = {MAGIC, chunk->is_image, image->on_grid, image->columns, image->rows};
    const size_t body = chunk->is_image ? strlen(image->id) + 1 : chunk->token_count * sizeof(llama_token);
    if (expected_out_len)
        *expected_out_len = sizeof head + body;
    if (!out_buf)
        return 0;
    if (out_len < sizeof head + body)
        return FV_FAILED(1, "a saved chunk needs %zu bytes, not %zu", sizeof head + body, out_len);
    memcpy(out_buf, &head, sizeof head);
    memcpy(out_buf + sizeof head, chunk->is_image ? (const void *)image->id : chunk->tokens, body);
    return 0;
}

static bool is_whole(const header *head, const char *body, size_t size) {
    const uint64_t tokens = (uint64_t)head->columns * head->rows;
    if (head->magic != MAGIC)
        return false;
    if (!head->is_image)
        return size % sizeof(llama_token) == 0;
    return tokens >= 1 && tokens <= FOVEA_MAX_TOKENS && strnlen(body, size) == size - 1;
}

mtmd_input_chunk *mtmd_input_chunk_load(const char *buf, size_t len) {
    fv_check_identity();
    header head = {0};
    if (len > sizeof head)
        memcpy(&head, buf, sizeof head);
    if (len <= sizeof head || !is_whole(&head, buf + sizeof head, len - sizeof head))
        return FV_FAILED(NULL, "the saved chunk is damaged, or was saved without fovea");
    const size_t size = len - sizeof head;
    mtmd_input_chunk *chunk = calloc(1, sizeof *chunk);
    void *body = malloc(size);
    if (!chunk || !body) {
        free(chunk);
        free(body);
        return FV_OUT_OF_MEMORY(NULL);
    }
    memcpy(body, buf + sizeof head, size);
    if (head.is_image)
        *chunk =
            (mtmd_input_chunk){true, .image = {NULL, body, head.columns, head.rows, .on_grid = head.on_grid}};
    else
        *chunk = (mtmd_input_chunk){.tokens = body, .token_count = size / sizeof(llama_token)};
    return chunk;
}

#endif
