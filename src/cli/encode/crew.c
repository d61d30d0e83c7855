#include "cli/encode/crew.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/report.h"

#define MOST_WRITERS_EACH 16
#define MOST_FAULTS_IN_A_ROW 8

_Static_assert(FV_MOST_WRITERS >= FV_MAX_ENTRIES, "each encoder writes");

typedef struct shift {
    fv_crew *crew;
    fv_queue queue;
    int largest_group;
    pthread_mutex_t reporting; /* guards the tally, the journal and what follows */
    int working;               /* encoders that are not lost */
    int faults_in_a_row;       /* of the last one */
    bool journal_failed;
    fv_group groups[]; /* one for each encoder */
} shift;

/* Otherwise the rows of an older picture or model would pass for this one's. */
static void remove_stale_output(const fv_crew *crew, size_t index) {
    if (!crew->inputs->items[index].has_stale_output)
        return;
    char path[PATH_MAX];
    fv_targets_path(crew->targets, crew->inputs, index, path);
    if (access(path, W_OK) == 0) /* a read-only file is not replaced either */
        unlink(path);
}

bool fv_crew_skip_unreadable(fv_crew *crew) {
    const fv_decoded *next;
    while ((next = fv_readahead_peek(crew->reader, true)) && !next->picture) {
        fv_decoded taken;
        fv_readahead_take(crew->reader, &taken);
        remove_stale_output(crew, taken.index);
        fv_tally_add(crew->tally, taken.index, &(fv_outcome){.kind = FV_BAD_PICTURE, .error = &taken.error});
        fv_tally_show(crew->tally);
        fv_readahead_release(crew->reader, &taken, 1);
    }
    return next != NULL;
}

static void stop(shift *self, const char *why) {
    self->crew->tally->stopped_by = why;
    fv_queue_stop(&self->queue);
}

static void report_picture(shift *self, size_t index, const fv_outcome *outcome) {
    if (outcome->kind != FV_WRITTEN && self->crew->tally->stopped_by)
        return;
    if (outcome->kind != FV_WRITTEN)
        remove_stale_output(self->crew, index);
    fv_tally_add(self->crew->tally, index, outcome);
    if (outcome->kind == FV_NOT_WRITTEN && fv_output_is_hopeless(outcome->error))
        stop(self, "the output takes no more");
}

static void report_loss(shift *self, int encoder, size_t index, const fv_outcome *outcome) {
    if (--self->working > 0) {
        fv_erase_status();
        fv_print_line(stderr, "fovea: warning: %s failed, and the others take its work: %s",
                      self->crew->names[encoder], outcome->error->message);
    } else {
        report_picture(self, index, outcome);
        stop(self, "no picture can be encoded any more");
    }
}

static void note_written(shift *self, const fv_group *group) {
    fv_dataset *dataset = self->crew->targets->dataset;
    if (!dataset || self->journal_failed)
        return;
    fv_record records[FV_LARGEST_GROUP];
    size_t count = 0;
    for (int i = 0; i < group->count; i++)
        if (group->outcomes[i].kind == FV_WRITTEN)
            records[count++] = group->outcomes[i].record;
    fovea_error error;
    self->journal_failed = fv_dataset_note(dataset, records, count, &error) != FOVEA_OK;
    if (self->journal_failed) {
        fv_tally_add_error(self->crew->tally, &error);
        stop(self, "the output takes no more");
    }
}

/* A card that fails leaves its work to the others. The last one gets more chances, as the picture may be what
 * brings it down. */
static bool gives_up(shift *self, const fv_outcome *outcome) {
    if (outcome->kind == FV_WRITTEN)
        self->faults_in_a_row = 0;
    if (outcome->kind == FV_DEVICE_FAULT)
        return self->working > 1 || ++self->faults_in_a_row >= MOST_FAULTS_IN_A_ROW;
    return outcome->kind == FV_ENCODER_LOST;
}

/* Moves the pictures that a lost encoder leaves undone to the front, and returns their number. */
static int report_group(shift *self, int encoder) {
    fv_group *group = &self->groups[encoder];
    pthread_mutex_lock(&self->reporting);
    note_written(self, group);
    int returned = 0;
    for (int i = 0; i < group->count; i++) {
        const fv_outcome *outcome = &group->outcomes[i];
        self->crew->shares[encoder] += outcome->kind == FV_WRITTEN;
        if (!(returned && outcome->kind == FV_DEVICE_FAULT) && !gives_up(self, outcome)) {
            report_picture(self, group->decoded[i].index, outcome);
            continue;
        }
        const fv_decoded undone = group->decoded[i];
        if (returned == 0)
            report_loss(self, encoder, undone.index, outcome);
        group->decoded[i] = group->decoded[returned];
        group->decoded[returned++] = undone;
    }
    fv_tally_show(self->crew->tally);
    pthread_mutex_unlock(&self->reporting);
    return returned;
}

static void work(void *context, size_t encoder, int thread) {
    (void)thread;
    shift *self = context;
    fv_group *group = &self->groups[encoder];
    for (int returned = 0; !returned;) {
        group->count = fv_queue_take(&self->queue, group->encoder, self->largest_group, group->decoded);
        if (!group->count)
            return;
        fv_group_encode(group);
        returned = report_group(self, (int)encoder);
        fv_queue_finish(&self->queue, group->decoded, group->count, returned);
    }
}

/* Threads come after the encoders, whose opening forks. */
static fovea_status start_and_work(shift *self, fovea_error *error) {
    fv_crew *crew = self->crew;
    const fovea_encoder_info *info = fovea_encoder_describe(crew->encoders[0]);
    const bool packs = info->backend != FOVEA_BACKEND_CPU || crew->packs_on_cpu;
    const size_t share = fv_ceil_div(crew->inputs->count, (size_t)crew->count);
    self->largest_group = packs ? (int)FV_MIN(share, FV_LARGEST_GROUP) : 1;
    const int most_writers = FV_MIN(MOST_WRITERS_EACH, FV_MOST_WRITERS / crew->count);
    const int writers = FV_MIN(FV_MIN(info->threads, most_writers), self->largest_group);
    for (int i = 0; i < crew->count; i++) {
        fv_group *group = &self->groups[i];
        group->inputs = crew->inputs;
        group->targets = crew->targets;
        group->encoder = crew->encoders[i];
        group->has_peers = crew->count > 1;
        FV_TRY(fv_pool_open(writers, &group->writers, error));
    }
    fv_pool *threads;
    FV_TRY(fv_pool_open(crew->count, &threads, error));
    /* Encoders that share a queue would otherwise take turns at decoding. */
    const int decoders = FV_MAX(info->threads - 1, crew->count > 1);
    fv_readahead_start(crew->reader, FV_MIN(decoders, self->largest_group), 2 * self->largest_group);
    fv_pool_run(threads, (size_t)crew->count, work, self);
    fv_pool_close(threads);
    return FOVEA_OK;
}

fovea_status fv_crew_run(fv_crew *crew, fovea_error *error) {
    crew->tally->loaded_at = fv_milliseconds();
    shift *self = calloc(1, sizeof *self + (size_t)crew->count * sizeof *self->groups);
    if (!self)
        return FV_NO_MEMORY(error, "the groups of pictures");
    self->crew = crew;
    self->working = crew->count;
    fovea_status status = fv_queue_open(&self->queue, crew->reader, crew->count, error);
    if (status == FOVEA_OK) {
        pthread_mutex_init(&self->reporting, NULL);
        status = start_and_work(self, error);
        pthread_mutex_destroy(&self->reporting);
        fv_queue_close(&self->queue);
    }
    for (int i = 0; i < crew->count; i++)
        fv_pool_close(self->groups[i].writers);
    free(self);
    return status;
}
