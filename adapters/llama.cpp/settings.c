#include "settings.h"

#include "log.h"

#define UNSET (-1)

static int at_most(int value, int limit) {
    return value < limit ? value : limit;
}

/* Where the two limits cross, the one from the weaker source gives way. */
static void settle_tokens(const struct mtmd_context_params *params, int default_max,
                          fovea_settings *settings) {
    const bool own_min = settings->min_tokens != UNSET, own_max = settings->max_tokens != UNSET;
    const bool given_max = params->image_max_tokens > 0;
    if (!own_min)
        settings->min_tokens =
            params->image_min_tokens > 0 ? at_most(params->image_min_tokens, FOVEA_MAX_TOKENS) : 0;
    if (!own_max)
        settings->max_tokens = given_max ? at_most(params->image_max_tokens, FOVEA_MAX_TOKENS) : default_max;
    if (settings->max_tokens == 0 || settings->min_tokens <= settings->max_tokens)
        return;
    if (own_max && !own_min)
        settings->min_tokens = settings->max_tokens;
    else if (!own_max && (own_min || !given_max))
        settings->max_tokens = settings->min_tokens;
}

static void settle_device(const struct mtmd_context_params *params, fovea_settings *settings,
                          fv_card_list *device) {
    *device = (fv_card_list){""};
    if (settings->device || settings->backend != FOVEA_BACKEND_AUTO)
        return;
#ifdef FV_MTMD_DEVICE
    if (params->device)
        fv_list_card(device, params->device);
#endif
    if (!params->use_gpu)
        settings->backend = FOVEA_BACKEND_CPU;
    else if (device->text[0])
        settings->device = device->text;
}

bool fv_settings_for(const struct mtmd_context_params *params, fovea_settings *settings,
                     fv_card_list *device) {
    fv.fovea_default_settings(settings);
    const int default_max = settings->max_tokens;
    settings->min_tokens = settings->max_tokens = UNSET;
    settings->threads = params->n_threads > 0 ? params->n_threads : 0;
    settings->log = fv_log_from_library;
    fovea_error error;
    if (fv.fovea_settings_from_environment(settings, &error) != FOVEA_OK)
        return FV_FAILED(false, "%s", error.message);
    if (settings->pool != FOVEA_POOL_NONE)
        return FV_FAILED(false, "a language model reads all of a picture's rows, so pool must be none");
    if (settings->normalize)
        return FV_FAILED(false, "a language model reads rows at their own length, so normalize must be off");
    settle_tokens(params, default_max, settings);
    settle_device(params, settings, device);
    return true;
}
