/* Several chunks encoded together, whose rows live as long as the batch. */
#include <stdlib.h>

#include "context.h"
#include "encode.h"
#include "log.h"

#ifdef FV_HAS_mtmd_batch_init

enum { DONE = 0, FAILED = 1, FULL = 2 };

typedef struct entry {
    const mtmd_input_chunk *chunk;
    float *rows;
} entry;

struct mtmd_batch {
    mtmd_context *context;
    entry *entries;
    size_t count, tokens;
};

mtmd_batch *mtmd_batch_init(mtmd_context *ctx) {
    mtmd_batch *batch = calloc(1, sizeof *batch);
    if (batch)
        batch->context = ctx;
    return batch;
}

void mtmd_batch_free(mtmd_batch *batch) {
    if (!batch)
        return;
    for (size_t i = 0; i < batch->count; i++)
        free(batch->entries[i].rows);
    free(batch->entries);
    free(batch);
}

int32_t mtmd_batch_add_chunk(mtmd_batch *batch, const mtmd_input_chunk *chunk) {
    if (!chunk->is_image)
        return FV_FAILED(FAILED, "a batch holds only pictures");
    const size_t tokens = batch->tokens + mtmd_input_chunk_get_n_tokens(chunk);
    if (batch->count && tokens > batch->context->batch_tokens)
        return FULL;
    entry *entries = reallocarray(batch->entries, batch->count + 1, sizeof *entries);
    if (!entries)
        return FV_OUT_OF_MEMORY(FAILED);
    entries[batch->count++] = (entry){chunk, NULL};
    batch->entries = entries;
    batch->tokens = tokens;
    return DONE;
}

int32_t mtmd_batch_encode(mtmd_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        entry *next = &batch->entries[i];
        if (!next->rows)
            next->rows = fv_rows_of(batch->context, &next->chunk->image);
        if (!next->rows)
            return FAILED;
    }
    return batch->count ? DONE : FV_FAILED(FAILED, "the batch is empty");
}

float *mtmd_batch_get_output_embd(mtmd_batch *batch, const mtmd_input_chunk *chunk) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->entries[i].chunk == chunk)
            return batch->entries[i].rows;
    return NULL;
}

#endif
