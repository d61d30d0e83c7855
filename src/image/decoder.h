/* What the decoders share. */
#ifndef FV_IMAGE_DECODER_H
#define FV_IMAGE_DECODER_H

#include "image/image.h"

/* Fills the zeroed `image` with the picture as it is stored, and sets `*orientation` to the EXIF orientation
 * still to be applied, if there is one. The caller frees `image` after a failure too. errno starts at 0. */
typedef fovea_status fv_decoder(const uint8_t *bytes, size_t size, fv_image *image, int *orientation,
                                fovea_error *error);

fv_decoder fv_decode_jpeg, fv_decode_png, fv_decode_webp, fv_decode_gif, fv_decode_bmp, fv_decode_tiff,
    fv_decode_heif;

#define FV_CUT_SHORT(error, format) FV_FAIL(error, FOVEA_ERROR_PICTURE, "the %s file is cut short", format)
#define FV_DAMAGED(error, format, cause)                                                                     \
    FV_FAIL(error, FOVEA_ERROR_PICTURE, "the %s file is damaged or unsupported: %s", format, cause)

/* Checks the limits first. The pixels are not set. One spare byte follows them, so that any pixel can be
 * loaded as four bytes. */
fovea_status fv_image_alloc(int64_t width, int64_t height, fv_image *image, fovea_error *error);
/* The limits, and that a file of `file_size` bytes is no decompression bomb. */
fovea_status fv_image_check_claim(int64_t width, int64_t height, size_t file_size, fovea_error *error);
/* fv_image_check_claim, then fv_image_alloc. */
fovea_status fv_image_alloc_claimed(int64_t width, int64_t height, size_t file_size, fv_image *image,
                                    fovea_error *error);
void fv_image_fill(fv_image *image, const uint8_t colour[3]);

static inline uint8_t *fv_image_at(const fv_image *image, size_t x, size_t y) {
    return image->pixels + (y * (size_t)image->width + x) * 3;
}

#endif
