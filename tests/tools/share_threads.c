/* share_threads ROUNDS MODEL PICTURE...: several threads open encoders, use them and close them at the same
 * time, on one set of pictures and beside one model. It fails unless all give the same bytes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "expect.h"
#include "fovea.h"

enum { THREADS = 4, MOST_PICTURES = 16 };

typedef struct user {
    pthread_t handle;
    int index;
    uint64_t hashes[MOST_PICTURES]; /* 0 until the picture is first encoded */
} user;

static int rounds;
static const char *model_name;
static char **paths;
static size_t count;
static pthread_barrier_t together;
static fovea_model *model;
static fovea_picture *pictures[MOST_PICTURES];

static void check_rows(user *self, size_t picture, const fovea_rows *rows) {
    fovea_grid grid;
    EXPECT(fovea_model_grid(model, fovea_picture_width(pictures[picture]),
                            fovea_picture_height(pictures[picture]), &grid, NULL) == FOVEA_OK);
    EXPECT(grid.tokens == rows->grid.tokens && grid.row_width == fovea_model_describe(model)->row_width);
    const unsigned char *bytes = (const void *)rows->values;
    uint64_t hash = 1;
    for (size_t i = 0; i < (size_t)grid.tokens * grid.row_width * sizeof(float); i++)
        hash = hash * 31 + bytes[i];
    EXPECT(!self->hashes[picture] || self->hashes[picture] == hash);
    self->hashes[picture] = hash;
}

static void use_an_encoder(user *self, const fovea_settings *settings) {
    fovea_encoder *encoder;
    fovea_picture *own;
    fovea_rows rows[MOST_PICTURES];
    fovea_error error;
    EXPECT(fovea_encoder_open(paths[0], settings, &encoder, &error) == FOVEA_ERROR_MODEL);
    EXPECT(fovea_encoder_open(model_name, settings, &encoder, &error) == FOVEA_OK);
    const size_t picture = (size_t)settings->threads % count;
    EXPECT(fovea_picture_from_file(paths[picture], &own, &error) == FOVEA_OK);
    EXPECT(fovea_encode(encoder, own, rows, &error) == FOVEA_OK);
    fovea_picture_close(own);
    check_rows(self, picture, rows);
    EXPECT(fovea_encode(encoder, NULL, rows, &error) == FOVEA_ERROR_ARGUMENT);
    EXPECT(fovea_encode_many(encoder, pictures, count, rows, NULL) == FOVEA_OK);
    for (size_t i = 0; i < count; i++)
        check_rows(self, i, &rows[i]);
    fovea_encoder_close(encoder);
}

/* The library's very first calls come from all threads at once, for what it sets up on first use. */
static void *work(void *argument) {
    user *self = argument;
    fovea_settings settings;
    fovea_default_settings(&settings);
    EXPECT(fovea_settings_from_environment(&settings, NULL) == FOVEA_OK);
    fovea_model *own;
    EXPECT(fovea_model_open(model_name, &settings, &own, NULL) == FOVEA_OK);
    for (size_t i = (size_t)self->index; i < count; i += THREADS)
        EXPECT(fovea_picture_from_file(paths[i], &pictures[i], NULL) == FOVEA_OK);
    if (self->index == 0)
        model = own;
    else
        fovea_model_close(own);
    pthread_barrier_wait(&together);
    for (int round = 0; round < rounds; round++) {
        settings.threads = 1 + (self->index + round) % THREADS;
        use_an_encoder(self, &settings);
    }
    return NULL;
}

int main(int argc, char **argv) {
    EXPECT(argc > 3 && argc - 3 <= MOST_PICTURES);
    rounds = (int)strtol(argv[1], NULL, 10);
    model_name = argv[2];
    paths = argv + 3;
    count = (size_t)argc - 3;
    static user users[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        users[i].index = i;
        EXPECT(pthread_create(&users[i].handle, NULL, work, &users[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(users[i].handle, NULL);
        EXPECT(users[i].hashes[0] && memcmp(users[i].hashes, users[0].hashes, sizeof users[i].hashes) == 0);
    }
    for (size_t i = 0; i < count; i++)
        fovea_picture_close(pictures[i]);
    fovea_model_close(model);
    return 0;
}
