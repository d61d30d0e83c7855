#include "family/fixed_size.h"

#include "base/arith.h"
#include "family/letterbox.h"

#define MAX_SIDE 8192

/* Pillow's numbers for its filters. */
enum { PILLOW_LANCZOS = 1, PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

fv_filter fv_read_filter(fv_builder *builder, fv_filter fallback) {
    switch (fv_read_count(builder, builder->preprocessor, "resample", 0, PILLOW_BICUBIC)) {
    case PILLOW_LANCZOS: return FV_FILTER_LANCZOS;
    case PILLOW_BILINEAR: return FV_FILTER_BILINEAR;
    case PILLOW_BICUBIC: return FV_FILTER_BICUBIC;
    default: return fallback;
    }
}

/* `key` is one number, or has a height and a width. */
static void read_sides(fv_builder *builder, const char *key, int fallback, int *width, int *height) {
    const json_t *value = json_object_get(builder->preprocessor, key);
    if (json_is_object(value)) {
        *width = fv_read_count(builder, value, "width", FV_REQUIRED, MAX_SIDE);
        *height = fv_read_count(builder, value, "height", FV_REQUIRED, MAX_SIDE);
    } else {
        *width = *height = fv_read_count(builder, builder->preprocessor, key, fallback, MAX_SIDE);
    }
}

fv_fixed_size fv_read_fixed_size(fv_builder *builder, const fv_processor_defaults *defaults) {
    const json_t *size = json_object_get(builder->preprocessor, "size");
    fv_fixed_size fixed = {.filter = fv_read_filter(builder, defaults->filter)};
    if (json_is_object(size))
        fixed.shortest_edge = fv_read_count(builder, size, "shortest_edge", 0, MAX_SIDE);
    else if (defaults->size_is_shortest_edge)
        fixed.shortest_edge = fv_read_count(builder, builder->preprocessor, "size", defaults->size, MAX_SIDE);
    if (!fixed.shortest_edge)
        read_sides(builder, "size", defaults->size, &fixed.resize_width, &fixed.resize_height);

    fixed.width = fixed.resize_width;
    fixed.height = fixed.resize_height;
    if (fv_read_flag(builder, builder->preprocessor, "do_center_crop", defaults->crop_size != 0))
        read_sides(builder, "crop_size", defaults->crop_size, &fixed.width, &fixed.height);
    if (!fixed.width || !fv_read_flag(builder, builder->preprocessor, "do_resize", true))
        fv_reject(builder, "its preprocessor must resize and crop to one size");
    return fixed;
}

void fv_fixed_size_limits(fv_builder *builder, fv_tower *tower) {
    const int cell = tower->info.patch_size * tower->merge;
    const int cells = (tower->fixed.width / cell) * (tower->fixed.height / cell);
    const int most = FOVEA_MAX_TOKENS - tower->has_class_token;
    if (cells < 1 || cells > most)
        fv_reject(builder, "its picture size gives %d patches; the limit is 1 to %d", cells, most);
    tower->token_limit = tower->has_class_token + cells;
    tower->canvas_limit = (size_t)tower->fixed.width * tower->fixed.height;
    tower->info.min_tokens = tower->info.max_tokens = tower->output == FV_OUTPUT_FIRST_ROW ? 1
                                                      : tower->output == FV_OUTPUT_CELLS   ? cells
                                                                                         : tower->token_limit;
}

/* transformers rounds a crop's margin down, and a border around a small picture up. */
static int centred(int scaled, int canvas) {
    return scaled >= canvas ? -((scaled - canvas) / 2) : (canvas - scaled + 1) / 2;
}

fv_placement fv_fixed_size_place(const fv_tower *tower, int width, int height) {
    const fv_fixed_size *fixed = &tower->fixed;
    fv_placement place = {fixed->width, fixed->height, fixed->resize_width, fixed->resize_height,
                          .filter = fixed->filter};
    if (fixed->shortest_edge) {
        const int64_t shorter = FV_MIN(width, height);
        place.scaled_width = (int)((int64_t)fixed->shortest_edge * width / shorter);
        place.scaled_height = (int)((int64_t)fixed->shortest_edge * height / shorter);
    }
    place.left = centred(place.scaled_width, place.canvas_width);
    place.top = centred(place.scaled_height, place.canvas_height);
    if (tower->fit == FOVEA_FIT_LETTERBOX)
        fv_letterbox(width, height, &place);
    return place;
}
