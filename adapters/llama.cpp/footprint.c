#include "footprint.h"

#include <string.h>

#include "context.h"
#include "settings.h"

#define LARGE_SIDE 8192
#define DRIVER_BYTES ((size_t)256 << 20)

/* The card that llama.cpp's own encoder would take. If fovea then finds a better one, the room stays free. */
static ggml_backend_dev_t card_to_reserve(const struct mtmd_context_params *params,
                                          const fovea_settings *settings) {
    if (settings->backend == FOVEA_BACKEND_CPU || (settings->device && strcmp(settings->device, "cpu") == 0))
        return NULL;
#ifdef FV_MTMD_DEVICE
    if (params->device)
        return params->device;
#endif
    (void)params;
    ggml_backend_dev_t card = fv.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
    return card ? card : fv.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
}

/* An estimate: the weights, and for each patch the residual, its norm, Q, K, V and the hidden values. */
static size_t bytes_for(const fovea_model_info *info, const fovea_grid *grid, fovea_precision precision) {
    const size_t value = precision == FOVEA_PRECISION_F32 ? 4 : 2;
    const size_t patches =
        (size_t)(grid->pixel_width / info->patch_size) * (grid->pixel_height / info->patch_size);
    const size_t patch =
        sizeof(float) * info->tower_width + value * (5 * info->tower_width + info->feed_forward_width);
    return info->parameters * value + patches * patch + sizeof(float) * grid->tokens * grid->row_width;
}

fv_footprint fv_footprint_of(const char *model_name, const struct mtmd_context_params *params) {
    fv_import();
    fv_footprint footprint = {.max_tokens = -1};
    fovea_settings settings;
    fv_card_list device;
    fovea_model *model =
        fv_settings_for(params, &settings, &device) ? fv_open_description(model_name, &settings) : NULL;
    fovea_grid grid;
    if (model && fv.fovea_model_grid(model, LARGE_SIDE, LARGE_SIDE, &grid, NULL) == FOVEA_OK) {
        const fovea_model_info *info = fv.fovea_model_describe(model);
        const size_t budget = (size_t)settings.vram_budget_mib << 20;
        ggml_backend_dev_t card = card_to_reserve(params, &settings);
        footprint.device = card ? card : fv.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
        footprint.bytes = bytes_for(info, &grid, settings.precision);
        if (card)
            footprint.bytes = (budget && budget < footprint.bytes ? budget : footprint.bytes) + DRIVER_BYTES;
        footprint.max_tokens = grid.tile_tokens ? grid.tile_tokens : grid.tokens;
        footprint.non_causal = fv_prompt_style_of(info->family)->non_causal;
    }
    fv.fovea_model_close(model);
    return footprint;
}
