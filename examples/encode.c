/* encode MODEL PICTURE OUT: writes a picture's rows to OUT as bare floats. */
#include <stdio.h>

#include <fovea.h>

static int save(const fovea_rows *rows, const char *path) {
    const size_t count = (size_t)rows->grid.tokens * (size_t)rows->grid.row_width;
    FILE *file = fopen(path, "wb");
    const int complete = file && fwrite(rows->values, sizeof(float), count, file) == count;
    if (!file || fclose(file) != 0 || !complete) {
        perror(path);
        return 1;
    }
    printf("%d rows of %d\n", rows->grid.tokens, rows->grid.row_width);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: encode MODEL PICTURE OUT\n", stderr);
        return 2;
    }
    fovea_settings settings;
    fovea_error error;
    fovea_encoder *encoder = NULL;
    fovea_picture *picture = NULL;
    fovea_rows rows;
    fovea_default_settings(&settings);
    int failed = fovea_settings_from_environment(&settings, &error) ||
                 fovea_encoder_open(argv[1], &settings, &encoder, &error) ||
                 fovea_picture_from_file(argv[2], &picture, &error) ||
                 fovea_encode(encoder, picture, &rows, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        failed = save(&rows, argv[3]); /* before closing: the rows are the encoder's */
    fovea_picture_close(picture);
    fovea_encoder_close(encoder);
    return failed;
}
