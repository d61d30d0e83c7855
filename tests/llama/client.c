/* The parts of libmtmd's contract that llama-server does not show. Run it under `fovea run`. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <mtmd-helper.h>

#include "llama_facts.h"

enum { WIDTH = 320, HEIGHT = 256, COLUMNS = 10, TOKENS = 80, ROW_WIDTH = 144 };

static struct llama_model *model;
static mtmd_context *context;

static mtmd_bitmap *picture(int seed, const char *id) {
    static unsigned char pixels[WIDTH * HEIGHT * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (unsigned char)(i * seed / 7);
    mtmd_bitmap *bitmap = mtmd_bitmap_init(WIDTH, HEIGHT, pixels);
    assert_int_equal(mtmd_bitmap_get_n_bytes(bitmap), sizeof pixels);
    assert_memory_equal(mtmd_bitmap_get_data(bitmap), pixels, sizeof pixels);
    mtmd_bitmap_set_id(bitmap, id);
    return bitmap;
}

/* Frees the bitmap. */
static mtmd_input_chunks *tokenized(const char *prompt, mtmd_bitmap *bitmap, int32_t result) {
    mtmd_input_text text = {.text = prompt, .add_special = true, .parse_special = true};
#ifdef FV_MTMD_TEXT_LENGTH
    text.text_len = strlen(prompt);
#endif
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    assert_int_equal(mtmd_tokenize(context, chunks, &text, (const mtmd_bitmap *[]){bitmap}, 1), result);
    mtmd_bitmap_free(bitmap);
    return chunks;
}

static mtmd_input_chunk *chunk_of(mtmd_bitmap *bitmap) {
    mtmd_input_chunks *chunks = tokenized("a<__media__>b", bitmap, 0);
    assert_int_equal(mtmd_input_chunks_size(chunks), 3);
    mtmd_input_chunk *copy = mtmd_input_chunk_copy(mtmd_input_chunks_get(chunks, 1));
    mtmd_input_chunks_free(chunks);
    return copy;
}

static void a_copied_chunk_outlives_its_bitmap_and_list(void **state) {
    (void)state;
    static float first[TOKENS * ROW_WIDTH];
    mtmd_input_chunk *chunk = chunk_of(picture(1, "one")), *other = chunk_of(picture(2, "two"));
    assert_string_equal(mtmd_input_chunk_get_id(chunk), "one");
    assert_int_equal(mtmd_input_chunk_get_n_tokens(chunk), TOKENS);
    assert_int_equal(mtmd_input_chunk_get_n_pos(chunk), COLUMNS);
    struct mtmd_decoder_pos at[TOKENS];
    mtmd_helper_image_get_decoder_pos(mtmd_input_chunk_get_tokens_image(chunk), 100, at);
    assert_true(at[23].t == 100 && at[23].x == 103 && at[23].y == 102);

    assert_int_equal(mtmd_encode_chunk(context, chunk), 0);
    memcpy(first, mtmd_get_output_embd(context), sizeof first);
    assert_int_equal(mtmd_encode_chunk(context, other), 0);
    assert_memory_not_equal(first, mtmd_get_output_embd(context), sizeof first);
    assert_int_equal(mtmd_encode_chunk(context, chunk), 0);
    mtmd_input_chunk_free(chunk);
    assert_memory_equal(first, mtmd_get_output_embd(context), sizeof first);
    mtmd_input_chunk_free(other);
}

static void bad_prompts_leave_no_chunks(void **state) {
    (void)state;
    mtmd_input_chunks *refused[] = {
        tokenized("no marker", picture(1, ""), 1),
        tokenized("<__media__><__media__>", picture(1, ""), 1),
        tokenized("<__media__>", mtmd_bitmap_init_from_audio(1, &(float){0}), 2),
        tokenized("<__media__>", mtmd_bitmap_init(30000, 30000, NULL), 2),
    };
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(mtmd_input_chunks_size(refused[i]), 0);
        mtmd_input_chunks_free(refused[i]);
    }
}

static void the_engine_gets_finite_rows_in_batches_that_it_can_take(void **state) {
    (void)state;
    struct llama_context_params params = llama_context_default_params();
    params.n_batch = params.n_ubatch = 32;
    params.n_threads = params.n_threads_batch = 1;
    struct llama_context *engine = llama_init_from_model(model, params);
    mtmd_input_chunks *chunks = tokenized("a<__media__>b", picture(1, ""), 0);
    llama_pos end = -1;
    assert_int_equal(mtmd_helper_eval_chunks(context, engine, chunks, 0, 0, 4096, true, &end), 0);
    assert_int_equal(end, mtmd_helper_get_n_pos(chunks));
    assert_int_equal(mtmd_helper_get_n_tokens(chunks), end - COLUMNS + TOKENS);
    assert_true(isfinite(llama_get_logits_ith(engine, -1)[0]));

    float *rows = mtmd_get_output_embd(context);
    rows[TOKENS * ROW_WIDTH - 1] = NAN;
    const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, 1);
#ifdef FV_MTMD_DECODE_CALLBACK
    assert_int_equal(
        mtmd_helper_decode_image_chunk(context, engine, chunk, rows, end, 0, 32, &end, NULL, NULL), 1);
#else
    assert_int_equal(mtmd_helper_decode_image_chunk(context, engine, chunk, rows, end, 0, 32, &end), 1);
#endif
    assert_int_equal(llama_memory_seq_pos_max(llama_get_memory(engine), 0),
                     mtmd_helper_get_n_pos(chunks) - 1);
    mtmd_input_chunks_free(chunks);
    llama_free(engine);
}

#ifdef FV_HAS_mtmd_input_chunk_save
static void a_saved_chunk_returns_as_a_placeholder(void **state) {
    (void)state;
    mtmd_input_chunk *chunk = chunk_of(picture(1, "one"));
    char saved[256];
    size_t size;
    assert_int_equal(mtmd_input_chunk_save(chunk, saved, sizeof saved, &size), 0);
    for (size_t cut = 0; cut < size; cut++)
        assert_null(mtmd_input_chunk_load(saved, cut));
    mtmd_input_chunk *loaded = mtmd_input_chunk_load(saved, size);
    assert_string_equal(mtmd_input_chunk_get_id(loaded), "one");
    assert_int_equal(mtmd_input_chunk_get_n_tokens(loaded), TOKENS);
    assert_int_equal(mtmd_input_chunk_get_n_pos(loaded), COLUMNS);
    assert_int_equal(mtmd_encode_chunk(context, loaded), 1);
    mtmd_input_chunk_free(loaded);
    mtmd_input_chunk_free(chunk);
}
#endif

#ifdef FV_HAS_mtmd_bitmap_init_lazy
static int picture_then_text(size_t index, void *user, mtmd_bitmap **bitmap, char **text) {
    (void)user;
    *bitmap = index == 0 ? picture(1, "") : NULL;
    *text = index == 1 ? strdup("c") : NULL;
    return index < 2 ? 0 : -1;
}

static void a_lazy_bitmap_is_its_parts(void **state) {
    (void)state;
    mtmd_input_chunks *lazy =
        tokenized("a<__media__>b", mtmd_bitmap_init_lazy(context, "all", NULL, picture_then_text), 0);
    mtmd_input_chunks *plain = tokenized("a<__media__>cb", picture(1, ""), 0);
    assert_int_equal(mtmd_helper_get_n_tokens(lazy), mtmd_helper_get_n_tokens(plain));
    assert_string_equal(mtmd_input_chunk_get_id(mtmd_input_chunks_get(lazy, 1)), "all");
    mtmd_input_chunks_free(lazy);
    mtmd_input_chunks_free(plain);
}
#endif

int main(int count, char **words) {
    if (count != 3)
        return 2;
    llama_backend_init();
    model = llama_model_load_from_file(words[1], llama_model_default_params());
    context = model ? mtmd_init_from_file(words[2], model, mtmd_context_params_default()) : NULL;
    if (!context)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copied_chunk_outlives_its_bitmap_and_list),
        cmocka_unit_test(bad_prompts_leave_no_chunks),
        cmocka_unit_test(the_engine_gets_finite_rows_in_batches_that_it_can_take),
#ifdef FV_HAS_mtmd_input_chunk_save
        cmocka_unit_test(a_saved_chunk_returns_as_a_placeholder),
#endif
#ifdef FV_HAS_mtmd_bitmap_init_lazy
        cmocka_unit_test(a_lazy_bitmap_is_its_parts),
#endif
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    mtmd_free(context);
    llama_model_free(model);
    llama_backend_free();
    return failures;
}
