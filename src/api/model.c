#include <stdio.h>
#include <stdlib.h>

#include "api/handles.h"
#include "base/isa.h"
#include "weights/hub.h"

fovea_status fv_settle_settings(const fovea_settings *given, fovea_settings *settings, fovea_error *error) {
    if (given)
        *settings = *given;
    else
        fovea_default_settings(settings);
    const struct {
        const char *name;
        int value, limit;
    } ranges[] = {
        {"backend", (int)settings->backend, FOVEA_BACKEND_CUDA},
        {"fit", (int)settings->fit, FOVEA_FIT_LETTERBOX},
        {"precision", (int)settings->precision, FOVEA_PRECISION_INT8},
        {"pool", (int)settings->pool, FOVEA_POOL_MEAN},
        {"max_tokens", settings->max_tokens, FOVEA_MAX_TOKENS},
        {"min_tokens", settings->min_tokens, FOVEA_MAX_TOKENS},
        {"batch_tokens", settings->batch_tokens, FOVEA_MAX_TOKENS},
        {"threads", settings->threads, FV_MAX_THREADS},
        {"vulkan_tier", settings->vulkan_tier, FOVEA_VULKAN_TIERS},
        {"cuda_tier", settings->cuda_tier, FOVEA_CUDA_TIERS},
        {"vram_budget_mib", settings->vram_budget_mib, INT_MAX},
    };
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        if (ranges[i].value < 0 || ranges[i].value > ranges[i].limit)
            return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "the setting %s is %d, outside 0 to %d",
                           ranges[i].name, ranges[i].value, ranges[i].limit);
    return fv_isa_check_cap(error);
}

static fovea_status load(fovea_model *model, const char *name, const fovea_settings *settings,
                         fovea_error *error) {
    if (fv_hub_is_name(name))
        FV_TRY(fv_hub_fetch(name, false, settings, model->path, sizeof model->path, error));
    else if (snprintf(model->path, sizeof model->path, "%s", name) >= (int)sizeof model->path)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "the path is too long");
    FV_TRY(fv_checkpoint_open(model->path, &model->checkpoint, error));
    FV_TRY(fv_tower_build(model->checkpoint, settings, &model->tower, error));
    model->tower.info.path = model->path;
    const fv_output_rows output = model->tower.output;
    model->normalize = settings->normalize != 0;
    model->pool = output == FV_OUTPUT_FIRST_ROW ? FOVEA_POOL_CLS : settings->pool;
    if (model->pool == FOVEA_POOL_CLS && output != FV_OUTPUT_FIRST_ROW &&
        (output == FV_OUTPUT_CELLS || !model->tower.has_class_token))
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "%s models have no class token to pool by",
                       model->tower.info.family);
    return FOVEA_OK;
}

fovea_status fovea_model_open(const char *name, const fovea_settings *settings, fovea_model **model,
                              fovea_error *error) {
    FV_CLEAR_RESULT(model, error);
    FV_REQUIRE(name != NULL, error);
    fovea_settings settled;
    FV_TRY(fv_settle_settings(settings, &settled, error));
    fovea_model *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FV_NO_MEMORY(error, "the model");
    const fovea_status status = load(opened, name, &settled, error);
    if (status == FOVEA_OK)
        *model = opened;
    else
        fovea_model_close(opened);
    return status;
}

const fovea_model_info *fovea_model_describe(const fovea_model *model) {
    return &model->tower.info;
}

/* A tile's last pixels may fill no patch, so cells are counted tile by tile. */
static void describe_tiles(const fv_tiles *tiles, fovea_grid *grid) {
    grid->rows = grid->columns * fv_tile_count(tiles);
    grid->pixel_width = fv_sheet_width(tiles);
    grid->pixel_height = fv_sheet_height(tiles);
    grid->tile_columns = tiles->columns;
    grid->tile_rows = tiles->rows;
    grid->tile_tokens = grid->columns * grid->columns;
}

fovea_status fv_model_place(const fovea_model *model, int width, int height, fv_placement *placement,
                            fovea_grid *grid, fovea_error *error) {
    const fv_tower *tower = &model->tower;
    FV_TRY(fv_image_check_size(width, height, error));
    *placement = tower->family->place(tower, width, height);
    const int cell = tower->info.patch_size * tower->merge;
    *grid = (fovea_grid){
        .columns = placement->canvas_width / cell,
        .rows = placement->canvas_height / cell,
        .leading = tower->has_class_token,
        .row_width = tower->info.row_width,
        .pixel_width = placement->canvas_width,
        .pixel_height = placement->canvas_height,
    };
    if (placement->tiles.side)
        describe_tiles(&placement->tiles, grid);
    grid->tokens = grid->leading + grid->columns * grid->rows;
    if (grid->tokens > tower->token_limit)
        return FV_FAIL(error, FOVEA_ERROR_LIMIT, "a picture of %dx%d needs %d tokens; the limit is %d", width,
                       height, grid->tokens, tower->token_limit);
    return FOVEA_OK;
}

fovea_grid fv_output_grid(const fovea_model *model, fovea_grid grid) {
    if (model->tower.output == FV_OUTPUT_CELLS) {
        grid.tokens -= grid.leading;
        grid.leading = 0;
    }
    if (model->pool != FOVEA_POOL_NONE) {
        grid.tokens = grid.columns = grid.rows = 1;
        grid.leading = grid.tile_columns = grid.tile_rows = grid.tile_tokens = 0;
    }
    return grid;
}

fovea_status fovea_model_grid(const fovea_model *model, int width, int height, fovea_grid *grid,
                              fovea_error *error) {
    FV_REQUIRE(model != NULL && grid != NULL, error);
    fv_placement placement;
    FV_TRY(fv_model_place(model, width, height, &placement, grid, error));
    *grid = fv_output_grid(model, *grid);
    return FOVEA_OK;
}

void fovea_model_close(fovea_model *model) {
    if (!model)
        return;
    fv_tower_free(&model->tower);
    fv_checkpoint_close(model->checkpoint);
    free(model);
}

fovea_status fovea_pull(const char *name, const fovea_settings *settings, char *path, size_t path_size,
                        fovea_error *error) {
    FV_REQUIRE(name != NULL && path != NULL, error);
    if (!fv_hub_is_name(name))
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "a model to download is named hf:OWNER/NAME[/FILE]");
    return fv_hub_fetch(name, true, settings, path, path_size, error);
}
