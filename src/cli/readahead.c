#include "cli/readahead.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"

#define MOST_STDIN_MIB 2048
#define MOST_THREADS 8
#define BUDGET_BYTES (512 * FV_MIB)
/* Until it is decoded, a picture is taken to be this many times its file, or as large as recent ones. */
#define USUAL_COMPRESSION 16
#define IN_TURN_ONLY SIZE_MAX

typedef struct slot {
    fv_decoded decoded;
    size_t bytes; /* counted against the budget */
    bool done;
} slot;

struct fv_readahead {
    char **paths;
    int count, thread_count;
    pthread_t threads[MOST_THREADS];
    pthread_mutex_t lock; /* guards what follows, but for a slot's picture while it is decoded */
    pthread_cond_t room, done;
    int oldest, next, ahead; /* pictures from `oldest` to before `next` have a slot */
    size_t held_bytes, recent_bytes;
    bool closing;
    slot slots[FV_MOST_AHEAD];
    size_t guesses[]; /* from each file's size, or IN_TURN_ONLY */
};

static fovea_status read_stdin(char **bytes, size_t *size, fovea_error *error) {
    for (size_t capacity = FV_MIB; capacity <= MOST_STDIN_MIB * FV_MIB; capacity *= 2) {
        char *grown = realloc(*bytes, capacity);
        if (!grown)
            return FV_NO_MEMORY(error, "the picture");
        *bytes = grown;
        *size += fread(*bytes + *size, 1, capacity - *size, stdin);
        if (ferror(stdin))
            return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", strerror(errno));
        if (*size < capacity)
            return FOVEA_OK;
    }
    return FV_FAIL(error, FOVEA_ERROR_LIMIT, "the limit for a picture on stdin is %d MiB", MOST_STDIN_MIB);
}

static fovea_status read_picture(const char *path, fovea_picture **picture, fovea_error *error) {
    if (strcmp(path, "-") != 0)
        return fovea_picture_from_file(path, picture, error);
    char *bytes = NULL;
    size_t size = 0;
    fovea_status status = read_stdin(&bytes, &size, error);
    if (status == FOVEA_OK)
        status = fovea_picture_from_bytes(bytes, size, picture, error);
    free(bytes);
    return status;
}

static size_t guess_bytes(const char *path) {
    struct stat facts;
    if (strcmp(path, "-") == 0 || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode))
        return IN_TURN_ONLY;
    return FV_MIN((size_t)facts.st_size, BUDGET_BYTES) * USUAL_COMPRESSION;
}

fovea_status fv_readahead_open(char **paths, int count, fv_readahead **opened, fovea_error *error) {
    fv_readahead *self = calloc(1, sizeof *self + (size_t)count * sizeof *self->guesses);
    if (!self)
        return FV_NO_MEMORY(error, "the list of pictures");
    self->paths = paths;
    self->count = count;
    self->ahead = 1;
    for (int i = 0; i < count; i++)
        self->guesses[i] = guess_bytes(paths[i]);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->room, NULL);
    pthread_cond_init(&self->done, NULL);
    *opened = self;
    return FOVEA_OK;
}

static size_t expected_bytes(const fv_readahead *self) {
    return FV_MIN(FV_MAX(self->guesses[self->next], self->recent_bytes), BUDGET_BYTES);
}

static bool next_may_go_early(const fv_readahead *self) {
    return self->next < self->count && self->next - self->oldest < self->ahead &&
           self->guesses[self->next] != IN_TURN_ONLY &&
           self->held_bytes + expected_bytes(self) <= BUDGET_BYTES;
}

/* Called with the lock, which it lets go of meanwhile. */
static void decode_next(fv_readahead *self) {
    slot *own = &self->slots[self->next % FV_MOST_AHEAD];
    *own = (slot){.bytes = expected_bytes(self)};
    self->held_bytes += own->bytes;
    const char *path = self->paths[self->next++];
    pthread_mutex_unlock(&self->lock);

    fv_decoded *decoded = &own->decoded;
    const double began = fv_milliseconds();
    size_t bytes = 0;
    if (read_picture(path, &decoded->picture, &decoded->error) == FOVEA_OK)
        bytes = 3 * (size_t)fovea_picture_width(decoded->picture) * fovea_picture_height(decoded->picture);
    decoded->milliseconds = fv_milliseconds() - began;

    pthread_mutex_lock(&self->lock);
    self->held_bytes = self->held_bytes - own->bytes + bytes;
    self->recent_bytes = FV_MAX(bytes, self->recent_bytes / 2);
    own->bytes = bytes;
    own->done = true;
    pthread_cond_signal(&self->done);
    if (next_may_go_early(self))
        pthread_cond_signal(&self->room);
}

static void *work(void *argument) {
    fv_readahead *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->closing) {
        if (next_may_go_early(self))
            decode_next(self);
        else
            pthread_cond_wait(&self->room, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

void fv_readahead_start(fv_readahead *reader, int threads, int ahead) {
    reader->ahead = ahead;
    const int wanted = FV_MIN(FV_MIN(threads, MOST_THREADS), reader->count - reader->next);
    sigset_t all, before; /* signals belong to the main thread */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (reader->thread_count < wanted &&
           pthread_create(&reader->threads[reader->thread_count], NULL, work, reader) == 0)
        reader->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

const fv_decoded *fv_readahead_get(fv_readahead *reader, int index) {
    const slot *own = &reader->slots[index % FV_MOST_AHEAD];
    pthread_mutex_lock(&reader->lock);
    if (index == reader->next && (index == reader->oldest || next_may_go_early(reader)))
        decode_next(reader);
    const bool begun = index < reader->next;
    while (begun && !own->done)
        pthread_cond_wait(&reader->done, &reader->lock);
    pthread_mutex_unlock(&reader->lock);
    return begun ? &own->decoded : NULL;
}

void fv_readahead_release(fv_readahead *reader, int end) {
    size_t bytes = 0;
    for (int i = reader->oldest; i < end; i++) { /* no other thread changes these */
        fovea_picture_close(reader->slots[i % FV_MOST_AHEAD].decoded.picture);
        bytes += reader->slots[i % FV_MOST_AHEAD].bytes;
    }
    pthread_mutex_lock(&reader->lock);
    reader->held_bytes -= bytes;
    reader->oldest = end;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_broadcast(&reader->room);
}

void fv_readahead_close(fv_readahead *reader) {
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_broadcast(&reader->room);
    for (int i = 0; i < reader->thread_count; i++)
        pthread_join(reader->threads[i], NULL);
    fv_readahead_release(reader, reader->next);
    pthread_cond_destroy(&reader->done);
    pthread_cond_destroy(&reader->room);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}
