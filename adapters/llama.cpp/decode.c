/* Feeds chunks to libllama, a slice at a time. */
#include <math.h>
#include <stdlib.h>

#include "chunk.h"
#include "context.h"
#include "log.h"

#define MROPE_RUNS 4

typedef struct feed {
    const mtmd_context *context;
    struct llama_context *engine;
    const mtmd_input_chunk *chunk;
    float *rows; /* NULL for text */
    llama_pos start;
    llama_seq_id sequence;
    int32_t slice_limit;
    bool logits_last;
#ifdef FV_MTMD_DECODE_CALLBACK
    mtmd_helper_post_decode_callback after_slice;
    void *user;
#endif
} feed;

/* libllama spreads a text token's one position over the runs by itself. */
static int position_runs(const feed *self) {
    return self->rows && self->context->mrope ? MROPE_RUNS : 1;
}

/* With M-RoPE they are four runs of the slice's length: time, row, column and a spare. */
static void fill_positions(const feed *self, size_t first, int32_t count, llama_pos *positions) {
    for (int32_t i = 0; i < count; i++) {
        positions[i] = self->start + (llama_pos)first + i;
        if (position_runs(self) == 1)
            continue;
        const struct mtmd_decoder_pos at =
            mtmd_image_tokens_get_decoder_pos(&self->chunk->image, self->start, first + i);
        const uint32_t runs[MROPE_RUNS] = {at.t, at.y, at.x, at.z};
        for (int run = 0; run < MROPE_RUNS; run++)
            positions[run * count + i] = (llama_pos)runs[run];
    }
}

static int32_t decode_slice(feed *self, size_t first, struct llama_batch batch) {
    const size_t width = self->context->row_width, end = first + batch.n_tokens;
    batch.token = self->rows ? NULL : self->chunk->tokens + first;
    batch.embd = self->rows ? self->rows + first * width : NULL;
    fill_positions(self, first, batch.n_tokens, batch.pos);
    for (int32_t i = 0; i < batch.n_tokens; i++) {
        batch.n_seq_id[i] = 1;
        batch.seq_id[i] = &self->sequence;
        batch.logits[i] = 0;
    }
    batch.logits[batch.n_tokens - 1] =
        (int8_t)(self->logits_last && end == mtmd_input_chunk_get_n_tokens(self->chunk));
    const int32_t result = fv.llama_decode(self->engine, batch);
    if (result != 0)
        return FV_FAILED(result, "llama.cpp could not take %d tokens: status %d", batch.n_tokens, result);
#ifdef FV_MTMD_DECODE_CALLBACK
    const struct mtmd_helper_embd_batch slice = {
        .n_tokens = batch.n_tokens,
        .embd = batch.embd,
        .n_embd = (int32_t)width,
        .pos = batch.pos,
        .n_pos = position_runs(self),
        .seq_id = self->sequence,
    };
    if (self->after_slice)
        return self->after_slice(&slice, self->user);
#endif
    return 0;
}

static size_t least(size_t first, size_t second) {
    return first < second ? first : second;
}

static int32_t decode_slices(feed *self, size_t total, size_t step) {
    struct llama_batch batch = {
        .pos = calloc(step * MROPE_RUNS, sizeof(llama_pos)),
        .n_seq_id = calloc(step, sizeof(int32_t)),
        .seq_id = (llama_seq_id **)calloc(step, sizeof(llama_seq_id *)),
        .logits = calloc(step, sizeof(int8_t)),
    };
    int32_t result = batch.pos && batch.n_seq_id && batch.seq_id && batch.logits ? 0 : FV_OUT_OF_MEMORY(1);
    for (size_t first = 0; first < total && result == 0; first += step) {
        batch.n_tokens = (int32_t)least(step, total - first);
        result = decode_slice(self, first, batch);
    }
    free(batch.pos);
    free(batch.n_seq_id);
    free((void *)batch.seq_id);
    free(batch.logits);
    return result;
}

/* libllama aborts on a batch that is too large for it, so the limits are checked here. */
static int32_t decode(feed *self, llama_pos *end) {
    const size_t total = mtmd_input_chunk_get_n_tokens(self->chunk);
    const size_t step = least(self->slice_limit > 0 ? self->slice_limit : 0, fv.llama_n_batch(self->engine));
    if (!step)
        return FV_FAILED(1, "the batch size must be positive");
    const bool non_causal = mtmd_decode_use_non_causal(self->context, self->chunk);
    if (non_causal && total > least(step, fv.llama_n_ubatch(self->engine)))
        return FV_FAILED(1, FV_BATCH_TOO_SMALL, total);
    if (non_causal)
        fv.llama_set_causal_attn(self->engine, false);
    const int32_t result = decode_slices(self, total, step);
    if (non_causal)
        fv.llama_set_causal_attn(self->engine, true);
    if (result == 0)
        *end = self->start + mtmd_input_chunk_get_n_pos(self->chunk);
    return result;
}

int32_t mtmd_helper_eval_chunk_single(mtmd_context *ctx, struct llama_context *lctx,
                                      const mtmd_input_chunk *chunk, llama_pos n_past, llama_seq_id seq_id,
                                      int32_t n_batch, bool logits_last, llama_pos *new_n_past) {
    if (mtmd_encode_chunk(ctx, chunk) != 0)
        return 1;
    feed self = {ctx,    lctx,   chunk,   chunk->is_image ? ctx->output : NULL,
                 n_past, seq_id, n_batch, .logits_last = logits_last};
    return decode(&self, new_n_past);
}

int32_t mtmd_helper_eval_chunks(mtmd_context *ctx, struct llama_context *lctx,
                                const mtmd_input_chunks *chunks, llama_pos n_past, llama_seq_id seq_id,
                                int32_t n_batch, bool logits_last, llama_pos *new_n_past) {
    int32_t result = 0;
    *new_n_past = n_past;
    for (size_t i = 0; i < chunks->count && result == 0; i++)
        result = mtmd_helper_eval_chunk_single(ctx, lctx, chunks->items[i], *new_n_past, seq_id, n_batch,
                                               logits_last && i + 1 == chunks->count, new_n_past);
    return result;
}

static bool all_finite(const float *values, size_t count) {
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(values[i]) != 0;
    return finite;
}

#ifdef FV_MTMD_DECODE_CALLBACK
#define LATER_PARAMETERS , mtmd_helper_post_decode_callback callback, void *user_data
#else
#define LATER_PARAMETERS
#endif

int32_t mtmd_helper_decode_image_chunk(mtmd_context *ctx, struct llama_context *lctx,
                                       const mtmd_input_chunk *chunk, float *encoded_embd, llama_pos n_past,
                                       llama_seq_id seq_id, int32_t n_batch,
                                       llama_pos *new_n_past LATER_PARAMETERS) {
    if (!chunk->is_image || !encoded_embd)
        return FV_FAILED(-1, "the chunk is not a picture with its rows");
    /* libfovea vouches for its own rows, but these may be anyone's. */
    if (!all_finite(encoded_embd, mtmd_input_chunk_get_n_tokens(chunk) * ctx->row_width))
        return FV_FAILED(1, "the picture's rows are not finite");
    feed self = {ctx, lctx, chunk, encoded_embd, n_past, seq_id, .slice_limit = n_batch};
#ifdef FV_MTMD_DECODE_CALLBACK
    self.after_slice = callback;
    self.user = user_data;
#endif
    return decode(&self, new_n_past);
}
