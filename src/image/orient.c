#include "image/orient.h"

#include <string.h>

#include "base/arith.h"
#include "image/decoder.h"

/* A transposed picture is read down its columns. Square tiles keep those cache lines until they are used up.
 */
#define TILE 64

/* The stored picture is mirrored, then transposed. */
static const struct turn {
    bool mirror_x, mirror_y, transpose;
} turns[] = {
    [2] = {true, false, false}, [3] = {true, true, false}, [4] = {false, true, false},
    [5] = {false, false, true}, [6] = {false, true, true}, [7] = {true, true, true},
    [8] = {true, false, true},
};

static void gather_pixels(const uint8_t *source, ptrdiff_t step, int count, uint8_t *target) {
    /* Four bytes are one move; the next pixel overwrites the fourth. */
    for (int i = 0; i < count - 1; i++, source += step, target += 3)
        memcpy(target, source, 4);
    memcpy(target, source, 3);
}

static void copy_turned(const fv_image *stored, struct turn turn, fv_image *upright) {
    const uint8_t *corner =
        fv_image_at(stored, turn.mirror_x ? stored->width - 1 : 0, turn.mirror_y ? stored->height - 1 : 0);
    const ptrdiff_t along = turn.mirror_x ? -3 : 3;
    const ptrdiff_t down = (ptrdiff_t)stored->width * (turn.mirror_y ? -3 : 3);
    const ptrdiff_t step_x = turn.transpose ? down : along;
    const ptrdiff_t step_y = turn.transpose ? along : down;
    const int tile_width = turn.transpose ? TILE : upright->width;
    for (int top = 0; top < upright->height; top += TILE)
        for (int x = 0; x < upright->width; x += tile_width)
            for (int y = top; y < FV_MIN(top + TILE, upright->height); y++)
                gather_pixels(corner + x * step_x + y * step_y, step_x,
                              FV_MIN(tile_width, upright->width - x), fv_image_at(upright, x, y));
}

fovea_status fv_image_orient(fv_image *image, int orientation, fovea_error *error) {
    if (orientation < 2 || orientation > 8)
        return FOVEA_OK;
    const struct turn turn = turns[orientation];
    fv_image upright;
    FV_TRY(fv_image_alloc(turn.transpose ? image->height : image->width,
                          turn.transpose ? image->width : image->height, &upright, error));
    copy_turned(image, turn, &upright);
    fv_image_free(image);
    *image = upright;
    return FOVEA_OK;
}
