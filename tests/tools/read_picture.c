/* read_picture PATH: prints the picture's size and a hash of its pixels, or fails as the command does. */
#include <inttypes.h>
#include <stdio.h>

#include "api/handles.h"

int main(int argc, char **argv) {
    fovea_picture *picture;
    fovea_error error;
    if (fovea_picture_from_file(argc == 2 ? argv[1] : NULL, &picture, &error) != FOVEA_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const fv_image *image = &picture->image;
    uint64_t hash = 0;
    for (size_t i = 0; i < (size_t)image->width * image->height * 3; i++)
        hash = hash * 31 + image->pixels[i];
    printf("%dx%d hash=%" PRIx64 "\n", image->width, image->height, hash);
    fovea_picture_close(picture);
    return 0;
}
