#include "chunk.h"

#include <stdlib.h>
#include <string.h>

#include "log.h"

static bool append_tokens(mtmd_input_chunk *chunk, const llama_token *tokens, size_t count) {
    if (!count)
        return true;
    llama_token *longer = reallocarray(chunk->tokens, chunk->token_count + count, sizeof *longer);
    if (!longer)
        return false;
    memcpy(longer + chunk->token_count, tokens, count * sizeof *longer);
    chunk->tokens = longer;
    chunk->token_count += count;
    return true;
}

mtmd_input_chunk *mtmd_input_chunk_copy(const mtmd_input_chunk *chunk) {
    mtmd_input_chunk *copy = malloc(sizeof *copy);
    if (!copy)
        return FV_OUT_OF_MEMORY(NULL);
    *copy = (mtmd_input_chunk){.is_image = chunk->is_image, .image = chunk->image};
    fv_hold_picture(copy->image.shared);
    copy->image.id = chunk->is_image ? strdup(chunk->image.id) : NULL;
    if (chunk->is_image ? copy->image.id != NULL : append_tokens(copy, chunk->tokens, chunk->token_count))
        return copy;
    mtmd_input_chunk_free(copy);
    return FV_OUT_OF_MEMORY(NULL);
}

#ifdef FV_HAS_mtmd_input_chunk_get_placeholder
mtmd_input_chunk *mtmd_input_chunk_get_placeholder(const mtmd_input_chunk *chunk) {
    mtmd_input_chunk bare = *chunk;
    bare.image.shared = NULL;
    return mtmd_input_chunk_copy(&bare);
}
#endif

void mtmd_input_chunk_free(mtmd_input_chunk *chunk) {
    if (!chunk)
        return;
    fv_release_picture(chunk->image.shared);
    free(chunk->image.id);
    free(chunk->tokens);
    free(chunk);
}

enum mtmd_input_chunk_type mtmd_input_chunk_get_type(const mtmd_input_chunk *chunk) {
    return chunk->is_image ? MTMD_INPUT_CHUNK_TYPE_IMAGE : MTMD_INPUT_CHUNK_TYPE_TEXT;
}

const llama_token *mtmd_input_chunk_get_tokens_text(const mtmd_input_chunk *chunk, size_t *n_tokens_output) {
    *n_tokens_output = chunk->token_count;
    return chunk->tokens;
}

const mtmd_image_tokens *mtmd_input_chunk_get_tokens_image(const mtmd_input_chunk *chunk) {
    return chunk->is_image ? &chunk->image : NULL;
}

size_t mtmd_input_chunk_get_n_tokens(const mtmd_input_chunk *chunk) {
    return chunk->is_image ? mtmd_image_tokens_get_n_tokens(&chunk->image) : chunk->token_count;
}

llama_pos mtmd_input_chunk_get_n_pos(const mtmd_input_chunk *chunk) {
    return chunk->is_image ? mtmd_image_tokens_get_n_pos(&chunk->image) : (llama_pos)chunk->token_count;
}

const char *mtmd_input_chunk_get_id(const mtmd_input_chunk *chunk) {
    return chunk->image.id;
}

/* ---- A picture's tokens and their positions ---- */

size_t mtmd_image_tokens_get_n_tokens(const mtmd_image_tokens *image_tokens) {
    return (size_t)image_tokens->columns * image_tokens->rows;
}

size_t mtmd_image_tokens_get_nx(const mtmd_image_tokens *image_tokens) {
    return image_tokens->columns;
}

size_t mtmd_image_tokens_get_ny(const mtmd_image_tokens *image_tokens) {
    return image_tokens->rows;
}

const char *mtmd_image_tokens_get_id(const mtmd_image_tokens *image_tokens) {
    return image_tokens->id;
}

llama_pos mtmd_image_tokens_get_n_pos(const mtmd_image_tokens *image_tokens) {
    const uint32_t columns = image_tokens->columns, rows = image_tokens->rows;
    return (llama_pos)(!image_tokens->on_grid ? columns * rows : columns > rows ? columns : rows);
}

struct mtmd_decoder_pos mtmd_image_tokens_get_decoder_pos(const mtmd_image_tokens *image_tokens,
                                                          llama_pos pos_0, size_t i) {
    const uint32_t start = (uint32_t)pos_0, index = (uint32_t)i, columns = image_tokens->columns;
    if (image_tokens->on_grid)
        return (struct mtmd_decoder_pos){
            .t = start, .x = start + index % columns, .y = start + index / columns};
    return (struct mtmd_decoder_pos){start + index, start + index, start + index, start + index};
}

void mtmd_helper_image_get_decoder_pos(const mtmd_image_tokens *image, llama_pos pos_0,
                                       struct mtmd_decoder_pos *out_pos) {
    for (size_t i = 0; i < mtmd_image_tokens_get_n_tokens(image); i++)
        out_pos[i] = mtmd_image_tokens_get_decoder_pos(image, pos_0, i);
}

/* ---- Lists ---- */

mtmd_input_chunks *mtmd_input_chunks_init(void) {
    fv_check_identity();
    return calloc(1, sizeof(mtmd_input_chunks));
}

void fv_chunks_clear(mtmd_input_chunks *chunks) {
    for (size_t i = 0; i < chunks->count; i++)
        mtmd_input_chunk_free(chunks->items[i]);
    free((void *)chunks->items);
    *chunks = (mtmd_input_chunks){0};
}

void mtmd_input_chunks_free(mtmd_input_chunks *chunks) {
    if (chunks)
        fv_chunks_clear(chunks);
    free(chunks);
}

size_t mtmd_input_chunks_size(const mtmd_input_chunks *chunks) {
    return chunks->count;
}

const mtmd_input_chunk *mtmd_input_chunks_get(const mtmd_input_chunks *chunks, size_t idx) {
    return idx < chunks->count ? chunks->items[idx] : NULL;
}

static bool add_copy(mtmd_input_chunks *chunks, const mtmd_input_chunk *chunk) {
    if (chunks->count == chunks->room) {
        const size_t room = 2 * chunks->room + 8;
        void *larger = reallocarray((void *)chunks->items, room, sizeof(mtmd_input_chunk *));
        if (!larger)
            return FV_OUT_OF_MEMORY(false);
        chunks->items = (mtmd_input_chunk **)larger;
        chunks->room = room;
    }
    mtmd_input_chunk *copy = mtmd_input_chunk_copy(chunk);
    if (copy)
        chunks->items[chunks->count++] = copy;
    return copy != NULL;
}

bool fv_chunks_add_text(mtmd_input_chunks *chunks, const llama_token *tokens, size_t count) {
    if (chunks->count && !chunks->items[chunks->count - 1]->is_image)
        return append_tokens(chunks->items[chunks->count - 1], tokens, count) || FV_OUT_OF_MEMORY(false);
    return !count ||
           add_copy(chunks, &(mtmd_input_chunk){.tokens = (llama_token *)tokens, .token_count = count});
}

bool fv_chunks_add_image(mtmd_input_chunks *chunks, const mtmd_image_tokens *image) {
    return add_copy(chunks, &(mtmd_input_chunk){.is_image = true, .image = *image});
}

size_t mtmd_helper_get_n_tokens(const mtmd_input_chunks *chunks) {
    size_t total = 0;
    for (size_t i = 0; i < chunks->count; i++)
        total += mtmd_input_chunk_get_n_tokens(chunks->items[i]);
    return total;
}

llama_pos mtmd_helper_get_n_pos(const mtmd_input_chunks *chunks) {
    llama_pos total = 0;
    for (size_t i = 0; i < chunks->count; i++)
        total += mtmd_input_chunk_get_n_pos(chunks->items[i]);
    return total;
}
