/* Decodes the command's pictures on other threads, ahead of their turn and within a memory budget. */
#ifndef FV_CLI_ENCODE_READAHEAD_H
#define FV_CLI_ENCODE_READAHEAD_H

#include "cli/encode/inputs.h"

/* For each encoder. */
#define FV_MOST_AHEAD 128

typedef struct fv_decoded {
    size_t index;           /* among the inputs */
    fovea_picture *picture; /* NULL after a failure */
    size_t bytes;           /* counted against the budget */
    fovea_error error;
    double milliseconds;
} fv_decoded;

typedef struct fv_readahead fv_readahead;

/* Until it is started, the caller's thread decodes. */
fovea_status fv_readahead_open(const fv_inputs *inputs, int encoders, fv_readahead **opened,
                               fovea_error *error);
/* Holds at most `ahead` pictures from now on; both numbers are for each encoder. Threads that cannot be had
 * are done without. */
void fv_readahead_start(fv_readahead *reader, int threads, int ahead);
void fv_readahead_close(fv_readahead *reader);

/* Waits for the next picture; NULL after the last. `in_turn` says that the caller holds none. If it does,
 * NULL also means that this one must wait for their release: for room, or because it comes from a pipe, whose
 * writer may be waiting for their results. One thread at a time may peek and take. */
const fv_decoded *fv_readahead_peek(fv_readahead *reader, bool in_turn);
void fv_readahead_take(fv_readahead *reader, fv_decoded *taken);
/* Closes the pictures. On any thread. */
void fv_readahead_release(fv_readahead *reader, const fv_decoded *taken, int count);

#endif
