#include "cli/encode/queue.h"

#include <stdlib.h>

#include "api/passes.h"
#include "base/error.h"

fovea_status fv_queue_open(fv_queue *queue, fv_readahead *reader, int encoders, fovea_error *error) {
    *queue = (fv_queue){.reader = reader};
    queue->returned = calloc((size_t)encoders * FV_LARGEST_GROUP, sizeof *queue->returned);
    if (!queue->returned)
        return FV_NO_MEMORY(error, "the queue of pictures");
    pthread_mutex_init(&queue->gathering, NULL);
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
    return FOVEA_OK;
}

void fv_queue_close(fv_queue *queue) {
    fv_readahead_release(queue->reader, queue->returned, queue->returned_count);
    free(queue->returned);
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    pthread_mutex_destroy(&queue->gathering);
}

static int take_fresh(fv_readahead *reader, const fovea_encoder *encoder, int most, fv_decoded *group) {
    int count = 0, rows = 0;
    for (const fv_decoded *next; count < most && (next = fv_readahead_peek(reader, count == 0));) {
        rows += fv_rows_in_pass(encoder, next->picture);
        if (count > 0 && rows > fv_pass_rows(encoder))
            break;
        fv_readahead_take(reader, &group[count++]);
    }
    return count;
}

int fv_queue_take(fv_queue *queue, const fovea_encoder *encoder, int most, fv_decoded *group) {
    pthread_mutex_lock(&queue->gathering);
    pthread_mutex_lock(&queue->lock);
    int count = 0;
    if (!queue->stopped && !queue->returned_count) {
        pthread_mutex_unlock(&queue->lock);
        count = take_fresh(queue->reader, encoder, most, group);
        pthread_mutex_lock(&queue->lock);
    }
    while (!count && !queue->stopped && !queue->returned_count && queue->groups_out)
        pthread_cond_wait(&queue->changed, &queue->lock);
    if (!count)
        while (!queue->stopped && count < most && queue->returned_count)
            group[count++] = queue->returned[--queue->returned_count];
    queue->groups_out += count > 0;
    pthread_mutex_unlock(&queue->lock);
    pthread_mutex_unlock(&queue->gathering);
    return count;
}

void fv_queue_finish(fv_queue *queue, const fv_decoded *group, int count, int returned) {
    fv_readahead_release(queue->reader, group + returned, count - returned);
    pthread_mutex_lock(&queue->lock);
    while (returned)
        queue->returned[queue->returned_count++] = group[--returned];
    queue->groups_out--;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

void fv_queue_stop(fv_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->stopped = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}
