#include "context.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "server_batch.h"
#include "settings.h"

#define DEFAULT_BATCH_TOKENS 1024

const char *mtmd_default_marker(void) {
    return "<__media__>";
}

struct mtmd_context_params mtmd_context_params_default(void) {
    fv_check_identity();
    return (struct mtmd_context_params){
        .use_gpu = true,
        .print_timings = true,
        .media_marker = mtmd_default_marker(),
        .flash_attn_type = LLAMA_FLASH_ATTN_TYPE_AUTO,
        .warmup = true,
        .image_min_tokens = -1,
        .image_max_tokens = -1,
#ifdef FV_MTMD_BATCH_LIMIT
        .batch_max_tokens = DEFAULT_BATCH_TOKENS,
#endif
    };
}

fovea_model *fv_open_description(const char *name, const fovea_settings *settings) {
    fovea_model *model;
    fovea_error error;
    if (fv.fovea_model_open(name, settings, &model, &error) != FOVEA_OK)
        return FV_FAILED(NULL, "%s%s", error.message,
                         error.status == FOVEA_ERROR_MODEL ? "; " FV_WITHOUT_FOVEA : "");
    const char *family = fv.fovea_model_describe(model)->family;
    if (fv_prompt_style_of(family))
        return model;
    fv_log_error("%s: fovea cannot hand the rows of a %s model to llama.cpp; " FV_WITHOUT_FOVEA, name,
                 family);
    fv.fovea_model_close(model);
    return NULL;
}

static bool holds_audio_encoder(const fovea_model_info *info) {
    if (strcmp(info->format, "gguf") != 0)
        return false;
    struct gguf_context *file =
        fv.gguf_init_from_file(info->path, (struct gguf_init_params){.no_alloc = true});
    if (!file)
        return false;
    const int64_t key = fv.gguf_find_key(file, "clip.has_audio_encoder");
    const bool held =
        key >= 0 && fv.gguf_get_kv_type(file, key) == GGUF_TYPE_BOOL && fv.gguf_get_val_bool(file, key);
    fv.gguf_free(file);
    return held;
}

static bool is_pair(const fovea_model_info *info, const struct llama_model *text) {
    const int wanted = fv.llama_model_n_embd_inp(text);
    return info->row_width == wanted ||
           FV_FAILED(false,
                     "%s gives rows of %d values, and the text model reads rows of %d: they are not a pair",
                     info->path, info->row_width, wanted);
}

/* The families that read a picture at once give every picture the same number of tokens. */
static bool fits_batch(const fovea_model *model) {
    fovea_grid grid;
    if (!fv_prompt_style_of(fv.fovea_model_describe(model)->family)->non_causal ||
        fv.fovea_model_grid(model, 1, 1, &grid, NULL) != FOVEA_OK)
        return true;
    return grid.tokens <= fv_server_batch_limit() ||
           FV_FAILED(false, FV_BATCH_TOO_SMALL, (size_t)grid.tokens);
}

/* Before any weights are loaded. */
static bool suits_text_model(const char *name, const fovea_settings *settings,
                             const struct llama_model *text) {
    fovea_model *model = fv_open_description(name, settings);
    if (!model)
        return false;
    const fovea_model_info *info = fv.fovea_model_describe(model);
    const bool suits = is_pair(info, text) && fits_batch(model);
    if (suits && holds_audio_encoder(info))
        fv_announce("%s also hears audio, which fovea does not; for audio, " FV_WITHOUT_FOVEA, name);
    fv.fovea_model_close(model);
    return suits;
}

static fovea_encoder *open_encoder(const char *name, fovea_settings settings,
                                   const struct llama_model *text) {
    const fv_card_list cards = fv_engine_cards(text);
    const bool inferred = !settings.engine_device && cards.text[0] && settings.backend != FOVEA_BACKEND_CPU;
    if (inferred)
        settings.engine_device = cards.text;
    fovea_encoder *encoder;
    fovea_error error;
    fovea_status status = fv.fovea_encoder_open(name, &settings, &encoder, &error);
    /* ggml may drive a card through an interface that this build of fovea lacks. */
    if (status == FOVEA_ERROR_DEVICE && inferred) {
        fv_log_from_library(NULL, FOVEA_LOG_WARNING, error.message);
        settings.engine_device = NULL;
        status = fv.fovea_encoder_open(name, &settings, &encoder, &error);
    }
    if (status != FOVEA_OK)
        return FV_FAILED(NULL, "%s", error.message);
    const fovea_encoder_info *info = fv.fovea_encoder_describe(encoder);
    fv_announce("the vision encoder runs on %s%s%s (%s; threads: %d)", info->device,
                info->address[0] ? " at " : "", info->address, info->kernels, info->threads);
    return encoder;
}

/* A driver does some of its work at the first use, and a GPU that cannot run should fail at the start. */
static bool warm_up(fovea_encoder *encoder) {
    static const uint8_t grey = 128;
    if (fv.fovea_encoder_describe(encoder)->backend == FOVEA_BACKEND_CPU)
        return true;
    fovea_picture *picture = NULL;
    fovea_error error;
    const bool ran = fv.fovea_picture_from_pixels(&grey, 1, 1, 1, 0, &picture, &error) == FOVEA_OK &&
                     fv.fovea_encode(encoder, picture, &(fovea_rows){0}, &error) == FOVEA_OK;
    fv.fovea_picture_close(picture);
    return ran || FV_FAILED(false, "%s", error.message);
}

static bool may_go_on(const struct mtmd_context_params *params, float progress) {
#ifdef FV_MTMD_PROGRESS
    if (params->progress_callback)
        return params->progress_callback(progress, params->progress_callback_user_data);
#endif
    (void)params;
    (void)progress;
    return true;
}

static bool describe(mtmd_context *context, const struct llama_model *text,
                     const struct mtmd_context_params *params) {
    static atomic_uint_fast64_t last_name;
    const fovea_model_info *info = fv.fovea_model_describe(fv.fovea_encoder_model(context->encoder));
    const enum llama_rope_type rope = fv.llama_model_rope_type(text);
    context->name = ++last_name;
    context->style = fv_prompt_style_of(info->family);
    context->vocabulary = fv.llama_model_get_vocab(text);
    context->row_width = (size_t)info->row_width;
    context->mrope = rope == LLAMA_ROPE_TYPE_MROPE || rope == LLAMA_ROPE_TYPE_IMROPE;
    context->print_timings = params->print_timings;
#ifdef FV_MTMD_BATCH_LIMIT
    context->batch_tokens = params->batch_max_tokens > 0 ? params->batch_max_tokens : DEFAULT_BATCH_TOKENS;
#endif
    context->marker = strdup(params->media_marker);
    return context->marker || FV_OUT_OF_MEMORY(false);
}

mtmd_context *mtmd_init_from_file(const char *mmproj_fname, const struct llama_model *text_model,
                                  const struct mtmd_context_params ctx_params) {
    fv_import();
    if (!text_model || !ctx_params.media_marker || !ctx_params.media_marker[0])
        return FV_FAILED(NULL, "an encoder needs a text model and a media marker");
    fovea_settings settings;
    fv_card_list device;
    if (!fv_settings_for(&ctx_params, &settings, &device) || !may_go_on(&ctx_params, 0) ||
        !suits_text_model(mmproj_fname, &settings, text_model))
        return NULL;
    mtmd_context *context = calloc(1, sizeof *context);
    if (!context)
        return FV_OUT_OF_MEMORY(NULL);
    context->encoder = open_encoder(mmproj_fname, settings, text_model);
    if (context->encoder && describe(context, text_model, &ctx_params) &&
        (!ctx_params.warmup || warm_up(context->encoder)) && may_go_on(&ctx_params, 1))
        return context;
    mtmd_free(context);
    return NULL;
}

void mtmd_free(mtmd_context *ctx) {
    if (!ctx)
        return;
    fv.fovea_encoder_close(ctx->encoder);
    free(ctx->marker);
    free(ctx->output);
    free(ctx);
}

bool mtmd_decode_use_non_causal(const mtmd_context *ctx, const mtmd_input_chunk *chunk) {
    return ctx->style->non_causal && (!chunk || mtmd_input_chunk_get_tokens_image(chunk));
}

bool mtmd_decode_use_mrope(const mtmd_context *ctx) {
    return ctx->mrope;
}

bool mtmd_support_vision(const mtmd_context *ctx) {
    return ctx != NULL;
}

struct mtmd_caps mtmd_get_cap_from_file(const char *mmproj_fname) {
    fv_import();
    fovea_model *model = fv_open_description(mmproj_fname, NULL);
    const struct mtmd_caps capabilities = {.inp_vision = model != NULL};
    fv.fovea_model_close(model);
    return capabilities;
}

#ifdef FV_HAS_mtmd_get_marker
const char *mtmd_get_marker(const mtmd_context *ctx) {
    return ctx->marker;
}
#endif

#ifdef FV_HAS_mtmd_helper_get_capabilities
struct mtmd_helper_cap mtmd_helper_get_capabilities(const struct llama_model *model,
                                                    const mtmd_context *mctx) {
    fv_check_identity();
    (void)model;
    return (struct mtmd_helper_cap){.chat = true, .text_gen = true, .vision = mctx != NULL};
}
#endif

#ifdef FV_HAS_mtmd_helper_model_can_chat
bool mtmd_helper_model_can_chat(const struct llama_context *lctx, const mtmd_context *mctx) {
    (void)lctx;
    (void)mctx;
    return true;
}
#endif
