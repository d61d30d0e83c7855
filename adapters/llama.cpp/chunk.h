/* A prompt is a list of chunks: runs of text tokens, and pictures or single tiles of one. */
#ifndef FV_MTMD_CHUNK_H
#define FV_MTMD_CHUNK_H

#include "bitmap.h"

struct mtmd_image_tokens {
    fv_shared_picture *shared; /* NULL for a placeholder */
    char *id;
    uint32_t columns, rows;
    uint32_t first; /* of the picture's rows */
    bool on_grid;
    uint64_t tokenized_by; /* the name of the context */
};

struct mtmd_input_chunk {
    bool is_image;
    mtmd_image_tokens image;
    llama_token *tokens;
    size_t token_count; /* of text */
};

struct mtmd_input_chunks {
    mtmd_input_chunk **items;
    size_t count, room;
};

void fv_chunks_clear(mtmd_input_chunks *chunks);
/* Both copy what they are given, and log a failure. Text joins the text before it. */
bool fv_chunks_add_text(mtmd_input_chunks *chunks, const llama_token *tokens, size_t count);
bool fv_chunks_add_image(mtmd_input_chunks *chunks, const mtmd_image_tokens *image);

#endif
