#ifndef FV_FAMILY_LETTERBOX_H
#define FV_FAMILY_LETTERBOX_H

#include <math.h>

#include "base/arith.h"
#include "image/image.h"

/* Fits the whole picture inside the canvas. Single precision, as in llama.cpp: rounding up shows it. */
static inline void fv_letterbox(int width, int height, fv_placement *place) {
    const float scale =
        fminf((float)place->canvas_width / (float)width, (float)place->canvas_height / (float)height);
    place->scaled_width = FV_MIN((int)ceilf((float)width * scale), place->canvas_width);
    place->scaled_height = FV_MIN((int)ceilf((float)height * scale), place->canvas_height);
    place->left = (place->canvas_width - place->scaled_width) / 2;
    place->top = (place->canvas_height - place->scaled_height) / 2;
}

#endif
