/* use_library MODEL WxH...: for each size, the grid told beforehand and then the one that encoding gives.
 * It also checks the promises of fovea.h that the command does not reach. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fovea.h"

#define EXPECT(condition)                                                                                    \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            printf("line %d: %s\n", __LINE__, #condition);                                                   \
            exit(1);                                                                                         \
        }                                                                                                    \
    } while (0)

static void check_arguments(const char *name, fovea_encoder *encoder) {
    static const uint8_t pixels[12];
    fovea_error error;
    fovea_picture *picture = (fovea_picture *)&error;
    EXPECT(fovea_picture_from_pixels(pixels, 2, 2, 5, 0, &picture, &error) == FOVEA_ERROR_ARGUMENT &&
           !picture);
    EXPECT(fovea_picture_from_pixels(pixels, 2, 2, 3, 5, &picture, NULL) == FOVEA_ERROR_ARGUMENT);
    EXPECT(fovea_picture_from_pixels(pixels, 20000, 20000, 3, 0, &picture, &error) == FOVEA_ERROR_LIMIT);
    EXPECT(fovea_picture_from_bytes(NULL, 0, &picture, &error) == FOVEA_ERROR_PICTURE);
    EXPECT(fovea_picture_from_file("/nonexistent", &picture, &error) == FOVEA_ERROR_FILE);
    EXPECT(fovea_encode(encoder, NULL, &(fovea_rows){0}, &error) == FOVEA_ERROR_ARGUMENT);

    fovea_settings settings;
    fovea_default_settings(&settings);
    settings.max_tokens = FOVEA_MAX_TOKENS + 1;
    EXPECT(fovea_encoder_open(name, &settings, &encoder, &error) == FOVEA_ERROR_ARGUMENT && !encoder);
    EXPECT(error.status == FOVEA_ERROR_ARGUMENT && strstr(error.message, "max_tokens"));
    fovea_encoder_close(NULL);
    fovea_model_close(NULL);
    fovea_picture_close(NULL);
}

static void encode(fovea_encoder *encoder, int width, int height) {
    fovea_error error;
    fovea_grid grid;
    if (fovea_model_grid(fovea_encoder_model(encoder), width, height, &grid, &error) != FOVEA_OK) {
        puts(error.message);
        return;
    }
    uint8_t *pixels = calloc((size_t)width, (size_t)height);
    fovea_picture *picture;
    fovea_rows rows;
    EXPECT(fovea_picture_from_pixels(pixels, width, height, 1, 0, &picture, &error) == FOVEA_OK);
    free(pixels);
    EXPECT(fovea_encode(encoder, picture, &rows, &error) == FOVEA_OK);
    EXPECT(memcmp(&grid, &rows.grid, sizeof grid) == 0);
    fovea_picture_close(picture);
    printf("%dx%d %d\n", grid.pixel_width, grid.pixel_height, grid.tokens);
}

int main(int argc, char **argv) {
    fovea_error error;
    fovea_encoder *encoder;
    if (argc < 2 || fovea_encoder_open(argv[1], NULL, &encoder, &error) != FOVEA_OK) {
        puts(argc < 2 ? "no model" : error.message);
        return 1;
    }
    check_arguments(argv[1], encoder);
    for (int i = 2; i < argc; i++) {
        char *rest;
        const int width = (int)strtol(argv[i], &rest, 10);
        encode(encoder, width, (int)strtol(rest + 1, NULL, 10));
    }
    fovea_encoder_close(encoder);
    return 0;
}
