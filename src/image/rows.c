#include "image/rows.h"

#include <string.h>

#include "base/arith.h"

/* a * b / 255, rounded. */
static unsigned scale(unsigned a, unsigned b) {
    return (a * b + 127) / 255;
}

static uint8_t over_white(unsigned value, unsigned alpha, bool premultiplied) {
    const unsigned covered = premultiplied ? FV_MIN(value, alpha) : scale(value, alpha);
    return (uint8_t)(covered + 255 - alpha);
}

void fv_row_over_white(const uint8_t *samples, int channels, bool premultiplied, size_t width, uint8_t *rgb) {
    if (channels == 3) {
        memcpy(rgb, samples, width * 3);
        return;
    }
    for (size_t x = 0; x < width; x++, samples += channels, rgb += 3) {
        if (channels == 1)
            memset(rgb, samples[0], 3);
        else if (channels == 2)
            memset(rgb, over_white(samples[0], samples[1], premultiplied), 3);
        else if (samples[3] == 255)
            memcpy(rgb, samples, 3);
        else
            for (int c = 0; c < 3; c++)
                rgb[c] = over_white(samples[c], samples[3], premultiplied);
    }
}

void fv_row_from_cmyk(const uint8_t *samples, bool inverted, size_t width, uint8_t *rgb) {
    const unsigned to_light = inverted ? 0 : 255;
    for (size_t x = 0; x < width; x++, samples += 4, rgb += 3)
        for (int c = 0; c < 3; c++)
            rgb[c] = (uint8_t)scale(samples[c] ^ to_light, samples[3] ^ to_light);
}
