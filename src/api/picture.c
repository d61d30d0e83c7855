#include <stdlib.h>

#include "api/handles.h"
#include "base/file.h"

/* The largest picture as uncompressed 16-bit RGBA, with room for its headers. */
#define MAX_FILE_BYTES ((size_t)FOVEA_MAX_PIXELS * 8 + (1 << 26))

static fovea_status wrap(fv_image *image, fovea_picture **picture, fovea_error *error) {
    *picture = malloc(sizeof **picture);
    if (!*picture) {
        fv_image_free(image);
        return FV_NO_MEMORY(error, "the picture");
    }
    (*picture)->image = *image;
    return FOVEA_OK;
}

fovea_status fovea_picture_from_bytes(const void *bytes, size_t size, fovea_picture **picture,
                                      fovea_error *error) {
    FV_CLEAR_RESULT(picture, error);
    FV_REQUIRE(bytes != NULL || size == 0, error);
    fv_image image;
    FV_TRY(fv_image_decode(bytes, size, &image, error));
    return wrap(&image, picture, error);
}

fovea_status fovea_picture_from_file(const char *path, fovea_picture **picture, fovea_error *error) {
    FV_CLEAR_RESULT(picture, error);
    FV_REQUIRE(path != NULL, error);
    char *bytes;
    size_t size;
    FV_TRY(fv_read_file(path, MAX_FILE_BYTES, &bytes, &size, error));
    const fovea_status status = fovea_picture_from_bytes(bytes, size, picture, error);
    free(bytes);
    return status;
}

fovea_status fovea_picture_from_pixels(const uint8_t *pixels, int width, int height, int channels,
                                       size_t stride, fovea_picture **picture, fovea_error *error) {
    FV_CLEAR_RESULT(picture, error);
    FV_REQUIRE(pixels != NULL, error);
    FV_REQUIRE(channels >= 1 && channels <= 4, error);
    FV_TRY(fv_image_check_size(width, height, error));
    const size_t row_bytes = (size_t)width * channels;
    FV_REQUIRE(stride == 0 || stride >= row_bytes, error);
    fv_image image;
    FV_TRY(fv_image_from_pixels(pixels, width, height, channels, stride ? stride : row_bytes, &image, error));
    return wrap(&image, picture, error);
}

int fovea_picture_width(const fovea_picture *picture) {
    return picture->image.width;
}

int fovea_picture_height(const fovea_picture *picture) {
    return picture->image.height;
}

void fovea_picture_close(fovea_picture *picture) {
    if (picture)
        fv_image_free(&picture->image);
    free(picture);
}
