/* encode_many MODEL PICTURE...: encodes the pictures in one call and then one by one, with the settings of
 * the environment, and fails unless both ways agree. Prints each picture's tokens or failure. A picture that
 * cannot be read is passed as NULL. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"
#include "fovea.h"

#define MOST_PICTURES 512

static fovea_picture *pictures[MOST_PICTURES];
static fovea_rows rows[MOST_PICTURES];
static fovea_error errors[MOST_PICTURES];
static float *copies[MOST_PICTURES];

static size_t bytes_of(const fovea_rows *own) {
    return (size_t)own->grid.tokens * own->grid.row_width * sizeof(float);
}

static double tower_flop(const fovea_encoder *encoder) {
    const fovea_stage *stages;
    return fovea_encoder_stages(encoder, &stages) ? stages[1].flop : 0;
}

static void encode_together(fovea_encoder *encoder, size_t count) {
    const fovea_status status = fovea_encode_many(encoder, pictures, count, rows, NULL);
    EXPECT(fovea_encode_many(encoder, pictures, count, rows, errors) == status);
    fovea_status first_failure = FOVEA_OK;
    for (size_t i = 0; i < count; i++) {
        EXPECT((errors[i].status == FOVEA_OK) == (rows[i].values != NULL));
        first_failure = first_failure ? first_failure : errors[i].status;
        if (!rows[i].values) {
            puts(errors[i].message);
            continue;
        }
        printf("%d\n", rows[i].grid.tokens);
        copies[i] = malloc(bytes_of(&rows[i]));
        EXPECT(copies[i]);
        memcpy(copies[i], rows[i].values, bytes_of(&rows[i]));
    }
    EXPECT(status == first_failure);
}

static void compare_with_each_alone(fovea_encoder *encoder, size_t count) {
    double flop = tower_flop(encoder);
    for (size_t i = 0; i < count; i++) {
        fovea_rows alone;
        EXPECT(fovea_encode(encoder, pictures[i], &alone, NULL) == errors[i].status);
        flop -= pictures[i] ? tower_flop(encoder) : 0;
        if (!copies[i])
            continue;
        EXPECT(memcmp(&alone.grid, &rows[i].grid, sizeof alone.grid) == 0);
        EXPECT(memcmp((const void *)alone.values, (const void *)copies[i], bytes_of(&alone)) == 0);
    }
    EXPECT(flop == 0);
}

int main(int argc, char **argv) {
    EXPECT(argc > 2 && argc - 2 <= MOST_PICTURES);
    const size_t count = (size_t)argc - 2;
    fovea_settings settings;
    fovea_default_settings(&settings);
    fovea_encoder *encoder;
    EXPECT(fovea_settings_from_environment(&settings, NULL) == FOVEA_OK);
    EXPECT(fovea_encoder_open(argv[1], &settings, &encoder, NULL) == FOVEA_OK);
    for (size_t i = 0; i < count; i++)
        fovea_picture_from_file(argv[2 + i], &pictures[i], NULL);

    EXPECT(fovea_encode_many(encoder, NULL, 0, NULL, NULL) == FOVEA_OK);
    EXPECT(fovea_encode_many(encoder, NULL, 1, rows, errors) == FOVEA_ERROR_ARGUMENT);
    EXPECT(errors[0].status == FOVEA_ERROR_ARGUMENT);
    encode_together(encoder, count);
    compare_with_each_alone(encoder, count);
    for (size_t i = 0; i < count; i++) {
        fovea_picture_close(pictures[i]);
        free(copies[i]);
    }
    fovea_encoder_close(encoder);
    return 0;
}
