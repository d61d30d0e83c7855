/* Hands groups of neighbouring pictures to the encoders' threads, and a lost encoder's to the others. */
#ifndef FV_CLI_ENCODE_QUEUE_H
#define FV_CLI_ENCODE_QUEUE_H

#include <pthread.h>

#include "cli/encode/readahead.h"

/* The next group is decoded while one is encoded. */
#define FV_LARGEST_GROUP (FV_MOST_AHEAD / 2)

typedef struct fv_queue {
    fv_readahead *reader;
    pthread_mutex_t gathering; /* held while a group is taken, which may be long */
    pthread_mutex_t lock;      /* guards what follows */
    pthread_cond_t changed;
    fv_decoded *returned;
    int returned_count, groups_out;
    bool stopped;
} fv_queue;

fovea_status fv_queue_open(fv_queue *queue, fv_readahead *reader, int encoders, fovea_error *error);
void fv_queue_close(fv_queue *queue);

/* Takes up to `most` pictures that fit one pass of `encoder`, with any unreadable ones among them. Returns 0
 * only when the queue is stopped, or nothing is left and no group is out that could come back. */
int fv_queue_take(fv_queue *queue, const fovea_encoder *encoder, int most, fv_decoded *group);
/* Ends a group. Its first `returned` pictures go to other encoders, which each may ask for only once. */
void fv_queue_finish(fv_queue *queue, const fv_decoded *group, int count, int returned);
void fv_queue_stop(fv_queue *queue);

#endif
