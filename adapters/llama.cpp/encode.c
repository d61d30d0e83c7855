#include "encode.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "context.h"
#include "log.h"

/* Guards the encoders, and the rows that pictures keep. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static float *copy_of(const mtmd_context *context, const float *values, size_t first, size_t count) {
    const size_t bytes = count * context->row_width * sizeof *values;
    float *copy = malloc(bytes);
    return copy ? memcpy(copy, values + first * context->row_width, bytes) : FV_OUT_OF_MEMORY(NULL);
}

static void report(const mtmd_context *context, const fovea_grid *grid) {
    const fovea_stage *stages;
    char line[128];
    fv.fovea_encoder_stages(context->encoder, &stages);
    snprintf(line, sizeof line, "encoded a picture as %d tokens in %.0f ms", grid->tokens,
             stages[0].milliseconds + stages[1].milliseconds);
    if (context->print_timings)
        fv_announce("%s", line);
    else
        fv_log_from_library(NULL, FOVEA_LOG_INFO, line);
}

static float *encode(mtmd_context *context, const mtmd_image_tokens *image) {
    fv_shared_picture *shared = image->shared;
    const size_t count = mtmd_image_tokens_get_n_tokens(image);
    if (shared->tile_rows && shared->encoded_by == context->name)
        return copy_of(context, shared->tile_rows, image->first, count);
    fovea_rows rows;
    fovea_error error;
    fovea_picture *decoded = NULL;
    const bool failed =
        (shared->file &&
         fv.fovea_picture_from_bytes(shared->file, shared->file_size, &decoded, &error) != FOVEA_OK) ||
        fv.fovea_encode(context->encoder, decoded ? decoded : shared->picture, &rows, &error) != FOVEA_OK;
    fv.fovea_picture_close(decoded);
    if (failed)
        return FV_FAILED(NULL, "%s", error.message);
    report(context, &rows.grid);
    if (rows.grid.tile_rows) {
        free(shared->tile_rows);
        shared->tile_rows = copy_of(context, rows.values, 0, (size_t)rows.grid.tokens);
        shared->encoded_by = context->name;
    }
    return copy_of(context, rows.values, image->first, count);
}

float *fv_rows_of(mtmd_context *context, const mtmd_image_tokens *image) {
    if (!image->shared)
        return FV_FAILED(NULL, "a placeholder has no picture to encode");
    if (image->tokenized_by != context->name)
        return FV_FAILED(NULL, "the chunk was made for another encoder");
    pthread_mutex_lock(&lock);
    float *values = encode(context, image);
    pthread_mutex_unlock(&lock);
    return values;
}

int32_t mtmd_encode(mtmd_context *ctx, const mtmd_image_tokens *image_tokens) {
    free(ctx->output);
    ctx->output = fv_rows_of(ctx, image_tokens);
    return ctx->output ? 0 : 1;
}

int32_t mtmd_encode_chunk(mtmd_context *ctx, const mtmd_input_chunk *chunk) {
    return chunk->is_image ? mtmd_encode(ctx, &chunk->image) : 0;
}

float *mtmd_get_output_embd(mtmd_context *ctx) {
    return ctx->output;
}
