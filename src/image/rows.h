/* Turning a row of 8-bit samples into RGB. */
#ifndef FV_IMAGE_ROWS_H
#define FV_IMAGE_ROWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `channels`: 1 grey, 2 grey and alpha, 3 RGB, 4 RGBA. */
void fv_row_over_white(const uint8_t *samples, int channels, bool premultiplied, size_t width, uint8_t *rgb);
/* `inverted`: 0 is full ink, as Adobe stores it. */
void fv_row_from_cmyk(const uint8_t *samples, bool inverted, size_t width, uint8_t *rgb);

#endif
