/* From a prompt and its pictures to chunks. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chunk.h"
#include "context.h"
#include "log.h"

enum { TOKENIZED = 0, MISCOUNTED = 1, UNUSABLE = 2 };
enum { LAZY_PART = 0, LAZY_END = -1 };

/* Text waits until a picture's rows interrupt it, and is tokenised with the markers beside it as one string.
 * transformers does the same, and a marker's newlines may join those of the prompt in one token. */
typedef struct prompt {
    const mtmd_context *context;
    mtmd_input_chunks *chunks;
    char *text;
    size_t length;
    bool parse_special; /* of the waiting text */
} prompt;

static bool flush_text(prompt *self) {
    const int32_t length = (int32_t)self->length;
    self->length = 0;
    if (!length)
        return true;
    /* A negative count is the room needed. */
    for (int32_t room = length / 2 + 16; room > 0;) {
        llama_token *tokens = malloc((size_t)room * sizeof *tokens);
        if (!tokens)
            return FV_OUT_OF_MEMORY(false);
        const int32_t count = fv.llama_tokenize(self->context->vocabulary, self->text, length, tokens, room,
                                                false, self->parse_special);
        const bool added = count >= 0 && fv_chunks_add_text(self->chunks, tokens, (size_t)count);
        free(tokens);
        if (count >= 0)
            return added;
        room = count == INT32_MIN ? 0 : -count;
    }
    return FV_FAILED(false, "the prompt is too long");
}

static bool add_text(prompt *self, const char *text, size_t length, bool parse_special) {
    if (!length)
        return true;
    if (parse_special != self->parse_special && !flush_text(self))
        return false;
    if (length > INT32_MAX - self->length)
        return FV_FAILED(false, "the prompt is too long");
    char *longer = realloc(self->text, self->length + length);
    if (!longer)
        return FV_OUT_OF_MEMORY(false);
    memcpy(longer + self->length, text, length);
    self->text = longer;
    self->length += length;
    self->parse_special = parse_special;
    return true;
}

static bool add_marker(prompt *self, const char *marker) {
    return add_text(self, marker, strlen(marker), true);
}

static bool add_rows(prompt *self, const mtmd_image_tokens *image) {
    return flush_text(self) && fv_chunks_add_image(self->chunks, image);
}

/* Leaves `tile` at the overview, which follows the tiles. */
static bool add_tiles(prompt *self, const fovea_grid *grid, mtmd_image_tokens *tile) {
    const fv_prompt_style *style = self->context->style;
    for (int row = 1; row <= grid->tile_rows; row++) {
        for (int column = 1; column <= grid->tile_columns; column++) {
            char marker[128];
            snprintf(marker, sizeof marker, style->before_tile, row, column);
            if (!add_marker(self, marker) || !add_rows(self, tile))
                return false;
            tile->first += grid->tile_tokens;
        }
        if (!add_marker(self, style->after_tile_row))
            return false;
    }
    return !grid->tile_rows || add_marker(self, style->after_tiles);
}

static bool add_picture(prompt *self, const mtmd_bitmap *bitmap) {
    if (bitmap->is_audio || bitmap->is_video)
        return FV_FAILED(false, "fovea encodes no %s; " FV_WITHOUT_FOVEA,
                         bitmap->is_audio ? "audio" : "video");
    const mtmd_context *context = self->context;
    fovea_grid grid;
    fovea_error error;
    if (fv.fovea_model_grid(fv.fovea_encoder_model(context->encoder), (int)bitmap->width, (int)bitmap->height,
                            &grid, &error) != FOVEA_OK)
        return FV_FAILED(false, "%s", error.message);
    mtmd_image_tokens image = {
        .shared = bitmap->shared,
        .id = (char *)mtmd_bitmap_get_id(bitmap),
        .columns = grid.columns,
        .rows = grid.tile_tokens ? grid.tile_tokens / grid.columns : grid.rows,
        .first = grid.leading,
        .tokenized_by = context->name,
        .on_grid = context->style->on_grid && context->mrope,
    };
    return add_tiles(self, &grid, &image) && add_marker(self, context->style->before) &&
           add_rows(self, &image) && add_marker(self, context->style->after);
}

/* A lazy bitmap is a series of pictures and texts that the program makes on demand. */
static bool add_lazy(prompt *self, const mtmd_bitmap *lazy) {
    for (size_t index = 0;; index++) {
        mtmd_bitmap *picture = NULL;
        char *text = NULL;
        const int result = lazy->next_part(index, lazy->user, &picture, &text);
        if (picture && !mtmd_bitmap_get_id(picture)[0])
            mtmd_bitmap_set_id(picture, lazy->id);
        const bool added =
            result == LAZY_PART && (picture ? add_picture(self, picture) : !text || add_marker(self, text));
        mtmd_bitmap_free(picture);
        free(text);
        if (!added)
            return result == LAZY_END;
    }
}

static bool add_bitmap(prompt *self, const mtmd_bitmap *bitmap) {
    if (!bitmap)
        return FV_FAILED(false, "a picture of the prompt was not loaded");
    return bitmap->next_part && !bitmap->is_video ? add_lazy(self, bitmap) : add_picture(self, bitmap);
}

static bool add_token(prompt *self, llama_token token) {
    return token == LLAMA_TOKEN_NULL || fv_chunks_add_text(self->chunks, &token, 1);
}

static bool start(prompt *self, bool add_special) {
    const struct llama_vocab *vocabulary = self->context->vocabulary;
    fv_chunks_clear(self->chunks);
    return !add_special || !fv.llama_vocab_get_add_bos(vocabulary) ||
           add_token(self, fv.llama_vocab_bos(vocabulary));
}

/* A failure leaves no chunks. */
static int32_t finish(prompt *self, bool add_special, int32_t result) {
    const struct llama_vocab *vocabulary = self->context->vocabulary;
    const bool ends = add_special && fv.llama_vocab_get_add_eos(vocabulary);
    if (result == TOKENIZED &&
        !(flush_text(self) && (!ends || add_token(self, fv.llama_vocab_eos(vocabulary)))))
        result = UNUSABLE;
    if (result != TOKENIZED)
        fv_chunks_clear(self->chunks);
    free(self->text);
    return result;
}

static size_t length_of(const mtmd_input_text *text) {
#ifdef FV_MTMD_TEXT_LENGTH
    return text->text_len;
#else
    return strlen(text->text);
#endif
}

static int32_t add_marked_text(prompt *self, const mtmd_input_text *text, const mtmd_bitmap *const *bitmaps,
                               size_t count) {
    const char *marker = self->context->marker, *at = text->text, *end = at + length_of(text);
    for (size_t used = 0;; used++) {
        const char *found = memmem(at, (size_t)(end - at), marker, strlen(marker));
        if ((found != NULL) != (used < count))
            return FV_FAILED(MISCOUNTED, "the prompt has %s markers than its %zu pictures",
                             found ? "more" : "fewer", count);
        if (!add_text(self, at, (size_t)((found ? found : end) - at), text->parse_special))
            return UNUSABLE;
        if (!found)
            return TOKENIZED;
        if (!add_bitmap(self, bitmaps[used]))
            return UNUSABLE;
        at = found + strlen(marker);
    }
}

#ifdef FV_MTMD_CONST_TOKENIZER
typedef const mtmd_context tokenizer;
#else
typedef mtmd_context tokenizer;
#endif
#ifdef FV_MTMD_CONST_BITMAPS
typedef const mtmd_bitmap *const *bitmap_list;
#else
typedef const mtmd_bitmap **bitmap_list;
#endif

int32_t mtmd_tokenize(tokenizer *ctx, mtmd_input_chunks *output, const mtmd_input_text *text,
                      bitmap_list bitmaps, size_t n_bitmaps) {
    prompt self = {.context = ctx, .chunks = output};
    const int32_t result =
        start(&self, text->add_special) ? add_marked_text(&self, text, bitmaps, n_bitmaps) : UNUSABLE;
    return finish(&self, text->add_special, result);
}

#ifdef FV_HAS_mtmd_tokenize_from_parts
static int32_t add_part(prompt *self, const mtmd_input_part *part) {
    if (!part->text == !part->bitmap)
        return FV_FAILED(MISCOUNTED, "a part of a prompt is either a text or a picture");
    const bool added =
        part->text ? add_text(self, part->text->text, length_of(part->text), part->text->parse_special)
                   : add_bitmap(self, part->bitmap);
    return added ? TOKENIZED : UNUSABLE;
}

int32_t mtmd_tokenize_from_parts(const mtmd_context *ctx, mtmd_input_chunks *output,
                                 const mtmd_input_part *const *parts, size_t n_parts, bool add_special) {
    prompt self = {.context = ctx, .chunks = output};
    int32_t result = start(&self, add_special) ? TOKENIZED : UNUSABLE;
    for (size_t i = 0; i < n_parts && result == TOKENIZED; i++)
        result = add_part(&self, parts[i]);
    return finish(&self, add_special, result);
}
#endif
