/* A picture as tiles and an overview. Each resize ends in 8-bit pixels, as in transformers. */
#include <string.h>

#include "image/decoder.h"

typedef struct cutting {
    const fv_tiles *tiles;
    const fv_image *sheet, *canvas;
} cutting;

static void cut_tile(void *context, size_t index, int thread) {
    (void)thread;
    const cutting *work = context;
    const size_t side = (size_t)work->tiles->side, columns = (size_t)work->tiles->columns;
    for (size_t y = 0; y < side; y++)
        memcpy(fv_image_at(work->canvas, 0, index * side + y),
               fv_image_at(work->sheet, index % columns * side, index / columns * side + y), 3 * side);
}

static fv_placement stretched(int width, int height, fv_filter filter) {
    return (fv_placement){.canvas_width = width,
                          .canvas_height = height,
                          .scaled_width = width,
                          .scaled_height = height,
                          .filter = filter};
}

/* Replaces `image` by its placed self, which lies in `room` unless nothing changes. */
static fovea_status advance(fv_image *image, fv_placement placement, fv_pool *pool, fv_scratch *scratch,
                            uint8_t *room, fovea_error *error) {
    if (fv_image_is_canvas(image, &placement))
        return FOVEA_OK;
    FV_TRY(fv_image_place(image, &placement, pool, scratch, room, error));
    *image = (fv_image){placement.canvas_width, placement.canvas_height, room};
    return FOVEA_OK;
}

fovea_status fv_image_place_tiles(const fv_image *image, const fv_placement *placement, fv_pool *pool,
                                  fv_scratch *scratch, fv_scratch *stages, uint8_t *canvas,
                                  fovea_error *error) {
    const fv_tiles *tiles = &placement->tiles;
    const fv_placement first = stretched(tiles->first_width, tiles->first_height, placement->filter);
    fv_placement second = *placement;
    second.canvas_width = fv_sheet_width(tiles);
    second.canvas_height = fv_sheet_height(tiles);
    second.tiles = (fv_tiles){0};
    const size_t first_bytes =
        fv_image_is_canvas(image, &first) ? 0 : 3 * (size_t)first.canvas_width * first.canvas_height;
    if (!fv_scratch_reserve(stages, first_bytes + 3 * (size_t)second.canvas_width * second.canvas_height))
        return FV_NO_MEMORY(error, "the picture's tiles");
    fv_image sheet = *image;
    FV_TRY(advance(&sheet, first, pool, scratch, stages->data, error));
    FV_TRY(advance(&sheet, second, pool, scratch, (uint8_t *)stages->data + first_bytes, error));

    const fv_image stack = {placement->canvas_width, placement->canvas_height, canvas};
    const size_t count = (size_t)tiles->columns * tiles->rows;
    fv_pool_run(pool, count, cut_tile, &(cutting){tiles, &sheet, &stack});
    const fv_placement overview = stretched(tiles->side, tiles->side, placement->filter);
    return fv_image_place(&sheet, &overview, pool, scratch, fv_image_at(&stack, 0, count * tiles->side),
                          error);
}
