#include "cli/encode/readahead.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "cli/encode/stdin.h"

/* Both for each encoder. */
#define MOST_THREADS 8
#define BUDGET_BYTES (512 * FV_MIB)
/* Until it is decoded, a picture is taken to be this many times its file, or as large as recent ones. */
#define USUAL_COMPRESSION 16

typedef struct slot {
    fv_decoded decoded;
    bool done;
} slot;

struct fv_readahead {
    const fv_inputs *inputs;
    size_t encoders, thread_count;
    pthread_t *threads;
    pthread_mutex_t lock; /* guards what follows, but for a slot's picture while it is decoded */
    pthread_cond_t room, done;
    size_t oldest, next;    /* pictures from `oldest` to before `next` have a slot */
    size_t held, most_held; /* those, and the ones that are taken but not released */
    size_t held_bytes, recent_bytes;
    bool closing;
    slot slots[]; /* FV_MOST_AHEAD for each encoder */
};

static fovea_status read_picture(const fv_input *input, fovea_picture **picture, fovea_error *error) {
    if (input->trouble)
        return FV_FAIL(error, FOVEA_ERROR_FILE, "%s", fv_trouble_text(input->trouble));
    if (!input->is_stdin)
        return fovea_picture_from_file(input->path, picture, error);
    char *bytes;
    size_t size;
    fovea_status status = fv_read_stdin("picture", &bytes, &size, error);
    if (status == FOVEA_OK)
        status = fovea_picture_from_bytes(bytes, size, picture, error);
    free(bytes);
    return status;
}

fovea_status fv_readahead_open(const fv_inputs *inputs, int encoders, fv_readahead **opened,
                               fovea_error *error) {
    fv_readahead *self = calloc(1, sizeof *self + (size_t)encoders * FV_MOST_AHEAD * sizeof *self->slots);
    if (!self)
        return FV_NO_MEMORY(error, "the list of pictures");
    self->inputs = inputs;
    self->encoders = (size_t)encoders;
    self->most_held = 1;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->room, NULL);
    pthread_cond_init(&self->done, NULL);
    *opened = self;
    return FOVEA_OK;
}

static slot *slot_of(fv_readahead *self, size_t index) {
    return &self->slots[index % (self->encoders * FV_MOST_AHEAD)];
}

static size_t expected_bytes(const fv_readahead *self) {
    const size_t guess = FV_MIN(self->inputs->items[self->next].size, BUDGET_BYTES) * USUAL_COMPRESSION;
    return FV_MIN(FV_MAX(guess, self->recent_bytes), BUDGET_BYTES);
}

static bool next_may_go_early(const fv_readahead *self) {
    if (self->next == self->inputs->count || self->held >= self->most_held)
        return false;
    const fv_input *input = &self->inputs->items[self->next];
    const bool may_be_pipe = input->is_stdin || !(input->identity || input->trouble);
    return !may_be_pipe && self->held_bytes + expected_bytes(self) <= self->encoders * BUDGET_BYTES;
}

/* Called with the lock, which it lets go of meanwhile. */
static void decode_next(fv_readahead *self) {
    const size_t expected = expected_bytes(self);
    slot *own = slot_of(self, self->next);
    *own = (slot){.decoded.index = self->next++};
    self->held++;
    self->held_bytes += expected;
    pthread_mutex_unlock(&self->lock);

    fv_decoded *decoded = &own->decoded;
    const double began = fv_milliseconds();
    if (read_picture(&self->inputs->items[decoded->index], &decoded->picture, &decoded->error) == FOVEA_OK)
        decoded->bytes =
            3 * (size_t)fovea_picture_width(decoded->picture) * fovea_picture_height(decoded->picture);
    decoded->milliseconds = fv_milliseconds() - began;

    pthread_mutex_lock(&self->lock);
    self->held_bytes = self->held_bytes - expected + decoded->bytes;
    self->recent_bytes = FV_MAX(decoded->bytes, self->recent_bytes / 2);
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
    reader->most_held = reader->encoders * (size_t)ahead;
    const size_t wanted = FV_MIN(reader->encoders * (size_t)FV_MIN(threads, MOST_THREADS),
                                 reader->inputs->count - reader->next);
    reader->threads = wanted ? calloc(wanted, sizeof *reader->threads) : NULL;
    sigset_t all, before; /* signals belong to the main thread */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (reader->threads && reader->thread_count < wanted &&
           pthread_create(&reader->threads[reader->thread_count], NULL, work, reader) == 0)
        reader->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

const fv_decoded *fv_readahead_peek(fv_readahead *reader, bool in_turn) {
    pthread_mutex_lock(&reader->lock);
    const slot *own = slot_of(reader, reader->oldest);
    if (reader->oldest == reader->next &&
        (in_turn ? reader->next < reader->inputs->count : next_may_go_early(reader)))
        decode_next(reader);
    const bool begun = reader->oldest < reader->next;
    while (begun && !own->done)
        pthread_cond_wait(&reader->done, &reader->lock);
    pthread_mutex_unlock(&reader->lock);
    return begun ? &own->decoded : NULL;
}

void fv_readahead_take(fv_readahead *reader, fv_decoded *taken) {
    pthread_mutex_lock(&reader->lock);
    *taken = slot_of(reader, reader->oldest++)->decoded;
    pthread_mutex_unlock(&reader->lock);
}

void fv_readahead_release(fv_readahead *reader, const fv_decoded *taken, int count) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        fovea_picture_close(taken[i].picture);
        bytes += taken[i].bytes;
    }
    pthread_mutex_lock(&reader->lock);
    reader->held_bytes -= bytes;
    reader->held -= (size_t)count;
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
    for (size_t i = 0; i < reader->thread_count; i++)
        pthread_join(reader->threads[i], NULL);
    for (size_t i = reader->oldest; i < reader->next; i++)
        fovea_picture_close(slot_of(reader, i)->decoded.picture);
    free(reader->threads);
    pthread_cond_destroy(&reader->done);
    pthread_cond_destroy(&reader->room);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}
