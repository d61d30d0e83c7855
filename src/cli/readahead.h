/* Decodes the command's pictures on other threads, ahead of their turn and within a memory budget. */
#ifndef FV_CLI_READAHEAD_H
#define FV_CLI_READAHEAD_H

#include "fovea.h"

#define FV_MOST_AHEAD 128

typedef struct fv_decoded {
    fovea_picture *picture; /* NULL after a failure */
    fovea_error error;
    double milliseconds;
} fv_decoded;

typedef struct fv_readahead fv_readahead;

/* The path "-" is stdin. Until it is started, the caller's thread decodes. */
fovea_status fv_readahead_open(char **paths, int count, fv_readahead **opened, fovea_error *error);
/* Holds at most `ahead` pictures from now on. Threads that cannot be had are done without. */
void fv_readahead_start(fv_readahead *reader, int threads, int ahead);
void fv_readahead_close(fv_readahead *reader);

/* Waits for a picture; ask for them in order. The oldest that is not released always comes. A later one gives
 * NULL when it must wait for the release of those before it: for room, or because it comes from a pipe, whose
 * writer may be waiting for their results. */
const fv_decoded *fv_readahead_get(fv_readahead *reader, int index);
/* Closes the pictures before `end`. */
void fv_readahead_release(fv_readahead *reader, int end);

#endif
